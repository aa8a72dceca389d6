# Every node reads this file, and reloads it when it changes.
store: "${SOVA_STORE}"
public_url: http://127.0.0.1:8700
public_grpc: 127.0.0.1:8701
callers:
  ops: {key: "${OPS_KEY}", admin: true}
