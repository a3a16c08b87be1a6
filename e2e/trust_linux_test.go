package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/testbed/mock"
)

// clients each fetch every URL that they are given, with $KEY as their bearer, and no setting for TLS.
var clients = []struct{ name, script string }{
	{"curl", `curl -fsS -H "Authorization: Bearer $KEY" "$@"`},
	{"curl with no variables", `env -i /usr/bin/curl -fsS -H "Authorization: Bearer $KEY" "$@"`},
	{"git", `for url; do git -c http.extraHeader="Authorization: Bearer $KEY" ls-remote $url; done`},
	{"Node", `node -e 'for (const url of process.argv.slice(1))
		fetch(url, {headers: {authorization: "Bearer " + process.env.KEY}})' "$@"`},
	// Python 3.13 turns on OpenSSL's strict checks of a chain.
	{"Python", `python -c 'import os, ssl, sys, urllib.request as r
assert ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
for url in sys.argv[1:]: r.urlopen(r.Request(url, headers={"Authorization": "Bearer " + os.environ["KEY"]}))' "$@"`},
	{"requests", `python -c 'import os, sys, requests
for url in sys.argv[1:]: requests.get(url, headers={"Authorization": "Bearer " + os.environ["KEY"]})' "$@"`},
	{"uv", `for url; do
		uv pip install --no-cache --target /tmp/$USER -r https://me:$KEY@${url#https://}/requirements.txt
		done`},
	{"Go", `for url; do probe get $url; done`},
	{"Java", `java -XX:TieredStopAtLevel=1 -cp /tmp Fetch "$@"`},
}

const javaClient = `public class Fetch {
	public static void main(String[] urls) throws Exception {
		for (String url : urls) {
			var c = java.net.URI.create(url).toURL().openConnection();
			c.setRequestProperty("Authorization", "Bearer " + System.getenv("KEY"));
			c.getInputStream().close();
		}
	}
}`

func TestClientsTrustBothKindsOfHostWithNoFlags(t *testing.T) {
	u := newUser(t)
	image := u.importRuntimes()
	const key = "made-up-key"
	api := u.serve("203.0.113.1:443", mock.Say(""), "api.test")
	www := u.serve("203.0.113.2:443", mock.Say(""), "www.test")
	public := u.serve("203.0.113.3:443", mock.Say("reached"), "public.test")
	u.resolver(map[string]string{"api.test.": "203.0.113.1", "www.test.": "203.0.113.2", "public.test.": "203.0.113.3"})
	u.write("roots.pem", string(public.CA))
	u.write("ca.pem", string(api.CA)+string(www.CA))
	u.env = append(u.env, "SSL_CERT_FILE="+u.path("roots.pem"))
	u.storeSecret("KEY", key)
	u.bootWithProbe(append(image, "--ca", "ca.pem", "--secret", "KEY@api.test", "--allow", "www.test",
		"--allow", "public.test")...)
	u.sh("cd /tmp; cat >Fetch.java <<'END'\n" + javaClient + "\nEND\njavac -J-XX:TieredStopAtLevel=1 Fetch.java")

	for _, client := range clients {
		for _, who := range []string{"root", "nobody"} {
			u.run(client.name+" as "+who, func(u *user) {
				keyed, plain := len(api.Saw("")), len(www.Saw(""))
				u.must("exec", "-u", who, "-e", "HOME=/tmp", "vm", "sh", "-ec", client.script, "sh", "https://api.test",
					"https://www.test")
				require.Greater(u, len(api.Saw("")), keyed)
				require.Greater(u, len(www.Saw("")), plain)
				assert.Contains(u, []string{"Bearer " + key, basicAuth("me", key)},
					api.Saw("Authorization")[len(api.Saw(""))-1])
				assert.NotContains(u, www.Saw("Authorization"), api.Saw("Authorization")[len(api.Saw(""))-1])
			})
		}
	}
	u.run("an image with no CAs gets the host's", func(u *user) {
		assert.Equal(u, "reached", u.sh("curl -sS https://public.test"))
	})
	u.run("the CA vouches for no other name", func(u *user) {
		const issuer = "curl -sv https://%s 2>&1 | grep issuer:"
		assert.Contains(u, u.sh(fmt.Sprintf(issuer, "api.test")), "Quoll VM")
		assert.NotContains(u, u.sh(fmt.Sprintf(issuer, "www.test")), "Quoll VM")
		assert.Regexp(u, `Permitted:\s+DNS:api.test\s+IP:0.0.0.0/255.255.255.255\s*$`,
			u.sh(`openssl storeutl -text -noout -certs $NODE_EXTRA_CA_CERTS | grep -A2 Permitted:`))
	})
}
