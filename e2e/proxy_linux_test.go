package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/internal/testbed/mock"
)

func basicAuth(name, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(name+":"+password))
}

// companyProxy wants a password, and finds every origin on loopback, where no grant leads.
func companyProxy(password string, seen *recorder) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != basicAuth("me", password) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		seen.add(r.Method + " " + r.RequestURI)
		if r.Method != http.MethodConnect {
			fmt.Fprint(w, "fetched")
			return
		}
		_, port, _ := net.SplitHostPort(r.Host)
		origin, err := net.Dial("tcp", "127.0.0.1:"+port)
		if err != nil {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		defer origin.Close()
		client, buffered, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			// An error ends the tunnel, which the client sees.
			_, _ = io.Copy(origin, buffered)
			_ = origin.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(client, origin)
	}
}

func TestACompanyProxy(t *testing.T) {
	u := newUser(t)
	const password = "made-up-password"
	var seen recorder
	proxy := u.serve("10.99.0.80", companyProxy(password, &seen))
	origin := u.serve("127.0.0.1", mock.Say("reached"), "api.test", "www.test")
	direct := u.serve(fmt.Sprint("203.0.113.1:", origin.Port), mock.Say("direct"))
	raw := u.listen(echo)
	u.resolver(map[string]string{
		"proxy.test.": "10.99.0.80",
		"api.test.":   "203.0.113.1",
		"www.test.":   "203.0.113.1",
		"near.test.":  "203.0.113.1",
	})
	u.env = append(u.env, fmt.Sprintf("HTTPS_PROXY=http://me:%s@proxy.test:%d", password, proxy.Port),
		"no_proxy=near.test")
	u.write("ca.pem", string(origin.CA))
	u.storeSecret("KEY", "made-up-key")
	at := fmt.Sprint(".test:", origin.Port)
	u.boot("--ca", "ca.pem", "--secret", "KEY@api"+at, "--allow", "www"+at, "--allow", "near"+at, "--allow", "www.test",
		"--allow", fmt.Sprint("unlisted.test:", raw))

	for _, host := range []string{"api", "www"} {
		assert.Equal(t, "reached", u.sh(`wget -qO- --header "Authorization: $KEY" https://`+host+at))
	}
	assert.Equal(t, "fetched", u.sh("wget -qO- http://www.test/page"))
	assert.Equal(t, "raw\n", u.sh(fmt.Sprint("echo raw | nc unlisted.test ", raw)))
	assert.NotZero(t, u.try(fetch("10.99.0.80", proxy.Port)).status)
	assert.Equal(t, []string{
		"CONNECT api" + at, "CONNECT www" + at, "CONNECT www.test:80", "GET http://www.test/page",
		fmt.Sprint("CONNECT unlisted.test:", raw),
	}, seen.all())
	assert.Equal(t, "made-up-key", origin.Saw("Authorization")[0])
	assert.Zero(t, direct.Connections())

	assert.Equal(t, "direct", u.sh("wget -qO- http://near"+at))
	told := []string{u.sh("env"), u.must("inspect", "--json", "vm"), u.must("events", "vm"), u.quoll("doctor").stdout}
	assert.NotContains(t, strings.Join(told, ""), password)
}
