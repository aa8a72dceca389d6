// An OpenID provider, from oidc-provider, that gives JWT access tokens to the client "bot", and to whoever signs in
// through the client "console" with any name and password. Usage: node oidc.js PORT
import { generateKeyPairSync, randomUUID } from "node:crypto";
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });

new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [{ ...key, kid: randomUUID() }] }, // So each start is a rotation.
  clients: [
    { client_id: "bot", client_secret: "secret", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] },
    {
      client_id: "console",
      client_secret: "secret",
      application_type: "native", // So that the redirect URI may have any port.
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/api/session/oidc/callback"],
    },
  ],
  pkce: { required: () => true },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  ttl: { ClientCredentials: 600, AccessToken: 600 },
  features: {
    clientCredentials: { enabled: true },
    dPoP: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "call", accessTokenFormat: "jwt" }),
    },
  },
}).listen(port, "127.0.0.1");
