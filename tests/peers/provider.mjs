// A real OpenID provider. It also plays the authorization server of upstream servers.
//
//   node provider.mjs PORT GATEWAY_URL SECONDS_THAT_AN_UPSTREAM_TOKEN_LASTS
import Provider from "oidc-provider";

const [port, gateway, seconds] = process.argv.slice(2);
const groups = { alice: ["Eng"], bob: ["sales"] };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "gateway",
      client_secret: "for tests: 100%+",
      redirect_uris: [`${gateway}/oauth/oidc/callback`],
      grant_types: ["authorization_code", "refresh_token", "client_credentials"],
    },
  ],
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  cookies: { keys: ["for tests"] },
  rotateRefreshToken: true,
  issueRefreshToken: () => true,
  features: {
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: () => ({
        scope: "read write",
        accessTokenFormat: "jwt",
        accessTokenTTL: Number(seconds),
      }),
    },
  },
  // `alice+2` is another account with alice's address.
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({
      sub: id,
      email: `${id.split("+")[0]}@example.test`,
      email_verified: id !== "unverified",
      groups: groups[id] ?? [],
    }),
  }),
});
provider.listen(Number(port), "127.0.0.1");
