# The demo adds the callers, and the 300 air sensors. It runs `sova serve` on the result.
search: {model: none}  # By keyword, so that nothing is downloaded.
grpc: false
access_log: false
retention: 10m
audit: {retention: 1h}

agents:
  ambulance: {dial_in: vehicle, may_call: ["sth.*", crc.roads]}  # It runs as `sova connect ambulance.py`.
  city-hospital: {url: "http://127.0.0.1:${HOSPITAL_PORT}/openapi.json", protocol: openapi}
  harbour-clinic:
    url: "http://127.0.0.1:${CLINIC_PORT}/v1"
    protocol: openai
    options: {description: Allocates emergency beds at Harbour Clinic.}
  signals: {url: "http://127.0.0.1:${FIBRE_PORT}", protocol: a2a}
  maps: {url: "http://127.0.0.1:${MAPS_PORT}/openapi.json", protocol: openapi, concurrency: 8}
  river: {dial_in: field}
  study: {python: "${AGENTS}/research.py:study", may_call: ["crc.*"]}
  analyst-1: {python: "${AGENTS}/research.py:analyst"}
  analyst-2: {python: "${AGENTS}/research.py:analyst"}
  critic: {python: "${AGENTS}/research.py:critic"}

systems:
  sth:  # Smart Transport and Healthcare
    applications: [ambulance]
    intent: {latency: 100ms}
    roles:
      hospital: allocate emergency beds
      maps: {need: find routes, seats: 3}
      signals: set traffic signals
  crc:  # Collaborative Research Community
    applications: [study]
    intent: {profile: mmtc}
    roles:
      sensors: {agents: ["air-*"], call: all, wait: 10s}
      roads: {need: measure water on roads, share: [sth]}
      analyst: {need: summarize readings, count: 2}
      critic: judge a summary
      maps: count past traffic
