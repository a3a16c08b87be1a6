package broker

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

var someRules = []settings.Rule{
	{Name: "read", Origin: "api.test:443", Methods: []string{"GET"}, Paths: []string{"/open/**"}},
	{
		Name:      "comment",
		Origin:    "api.test:443",
		Methods:   []string{"POST"},
		Paths:     []string{"/open/*/comments"},
		PerMinute: 2,
	},
	{Name: "all", Origin: "api.test:443", PerMinute: 20},
	{Name: "keyless", Origin: "ruled.test:443", Methods: []string{"GET"}},
}

func echoRequestLine(w http.ResponseWriter, r *http.Request) {
	override := r.Header.Get("X-Http-Method-Override")
	fmt.Fprintf(w, "%s %s %s%s|", r.Method, r.RequestURI, override, r.Header.Get("Upgrade"))
}

func TestRulesCheckThePathThatIsSent(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		r := newRig(t, origin, echoRequestLine, someRules...)
		for _, c := range []struct{ method, path, want string }{
			{"GET", "/open/a?b=/../c", "200 GET /open/a?b=/../c |"},
			{"GET", "/shut/..//%6fpen/a%2fb", "200 GET /open/a%2Fb |"},
			{"POST", "/open/1/comments", "200 POST /open/1/comments |"},
			{"GET", "/open/../shut", `403 quoll: refused GET api.test:443/shut: ` +
				`it is outside the HTTP rules; "read" allows GET to /open/**; "comment"`},
			{"GET", "/open/%2e%2e/shut", "403 quoll: refused GET api.test:443/shut"},
			{"GET", "/open/..%2fshut", "hides a dot segment"},
			{"GET", "/opener", "403 "},
			{"get", "/open/a", "403 "},
			{"DELETE", "/open/a", "403 "},
			{"POST", "/open/1/2/comments", "403 "},
		} {
			request := r.request(c.method, api+c.path, nil)
			request.Header.Set("X-Http-Method-Override", "DELETE")
			if guest == http1 {
				request.Header["Upgrade"], request.Header["Connection"] = []string{"h2c"}, []string{"Upgrade"}
			}
			assert.Contains(t, r.do(r.client(guest), request), c.want)
		}
		last := r.journal()[len(r.journal())-1]
		assert.Equal(t, audit.Event{
			Kind:   audit.EventDeny,
			Target: "api.test:443",
			Method: "POST",
			Path:   "/open/1/2/comments",
			Reason: last.Reason,
		}, last)
	})
}

func TestAHostWithOnlyRulesGetsTheGuestsOwnBearer(t *testing.T) {
	r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization"))
	}, someRules...)
	assert.Regexp(t, "^200 Bearer "+placeholder, r.do(r.client(http2), r.request("GET", "https://ruled.test", nil)))
	assert.Empty(t, r.journal())
	assert.Regexp(t, `^403 .*"keyless"`, r.do(r.client(http2), r.request("PUT", "https://ruled.test", nil)))
}

func TestRequestsAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, http2, echoRequestLine, someRules...)
		client := r.client(http2)
		comment := func() string { return r.do(client, r.request("POST", api+"/open/1/comments", nil)) }
		assert.Regexp(t, "^200", comment())
		time.Sleep(40 * time.Second)
		assert.Regexp(t, "^200", comment())
		assert.Regexp(t, `(?s)^403 .*"comment" allows 2 requests a minute.*Retry-After:\[20\]`, comment())
		time.Sleep(20 * time.Second)
		assert.Regexp(t, "^200", comment())
		assert.Regexp(t, "^403", comment())
		for range 18 {
			assert.Regexp(t, "^200", r.do(client, r.request("GET", api+"/open", nil)))
		}
		assert.Regexp(t, `^403 .*"all"`, r.do(client, r.request("GET", api+"/open", nil)))
	})
}
