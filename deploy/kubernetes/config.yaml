store: "${SOVA_STORE}"
public_url: http://sova:8700  # The address that callers use, such as that of your Ingress.
public_grpc: sova:8701
callers:
  ops: {key: "${OPS_KEY}", admin: true}
