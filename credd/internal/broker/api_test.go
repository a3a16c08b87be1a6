package broker

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

// serveAgent makes api.test an agent's API.
func (r *rig) serveAgent(config settings.API) {
	config.Origin = "api.test:443"
	secrets := []settings.Secret{
		{Name: "KEY", Placeholder: placeholder, Origins: []string{config.Origin}, Headers: []string{"X-Named"}},
	}
	whole := settings.Credd{Secrets: secrets, APIs: []settings.API{config}}
	require.NoError(r, r.broker.Change(settings.CreddChange{Whole: whole}))
}

// ask takes a line such as "POST /path", and headers as "Name: value". One with no value is left out.
func (r *rig) ask(protocol, line, body string, headers ...string) string {
	method, path, _ := strings.Cut(line, " ")
	request := r.request(method, api+path, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, hasValue := strings.Cut(header, ": ")
		request.Header.Set(name, value)
		if !hasValue {
			request.Header.Del(name)
		}
	}
	return r.do(r.client(protocol), request)
}

func echoRequest(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	fmt.Fprintln(w, r.RequestURI, string(body), r.Header, r.Trailer, err)
}

func TestAnAgentGetsOnlyItsPaths(t *testing.T) {
	r := newRig(t, http2, echoRequest)
	for _, c := range []struct {
		api              settings.API
		allowed, refused []string
	}{{
		settings.API{Kind: settings.AnthropicAPI},
		[]string{
			"POST /v1/messages?beta=true", "POST /v1/files/../messages/count_tokens", "GET /v1/models",
			"GET /api/claude_code/settings",
		},
		[]string{
			"POST /v1/files", "GET /v1/files", "POST /v1/messages/batches", "POST /v1/messages/../files",
			"GET /v1/models/..%2ffiles", "DELETE /v1/models/a",
			"GET /v1/messages", "POST /api/oauth/claude_cli/create_api_key", "GET /api/web/domain_info?domain=a.test",
			"POST /v1/messages?a;beta=true",
		},
	}, {
		settings.API{Kind: settings.OpenAIAPI, Base: "/team/a/v1", Paths: []string{"/team/a/v1/embeddings"}},
		[]string{"POST /team/a/v1/responses", "POST /team/a/v1/responses/compact", "POST /team/a/v1/embeddings"},
		[]string{
			"POST /v1/responses", "POST /responses", "POST /team/b/v1/responses",
			"POST /team/a/v1/../../b/v1/responses", "POST /team/a/v1responses",
			"POST /team/a/v1/alpha/search", "POST /team/a/v1/containers", "GET /team/a/v1/responses/resp_1",
		},
	}, {
		settings.API{Kind: settings.OpenAIAPI, Base: "/v1", ProviderTools: true},
		[]string{"POST /v1/alpha/search"},
		[]string{"POST /v1/files"},
	}, {
		settings.API{Kind: settings.GoogleAPI},
		[]string{"POST /v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse", "POST /v1/models/a:countTokens"},
		[]string{
			"POST /upload/v1beta/files", "POST /v1beta/interactions", "POST /v1beta/tunedModels/a:generateContent",
			"POST /v1beta/models/a:batchGenerateContent",
			"POST /v1beta/models/a:generateContent?key=theirs",
			"GET /v1beta/models/a:generateContent?$httpMethod=POST", "POST /v1beta/models/a:generateContent?%24ct=a",
		},
	}, {
		settings.API{Kind: settings.OtherAPI},
		[]string{"PUT /anything?max_tokens=1"},
		[]string{"GET /?api_key=theirs", "GET /?%4bey=theirs", "GET /?a;key=theirs"},
	}} {
		r.serveAgent(c.api)
		for _, line := range c.allowed {
			assert.Regexp(t, "^200", r.ask(http2, line, ""), line)
		}
		for _, line := range c.refused {
			assert.Regexp(t, "^403", r.ask(http2, line, ""), line)
			assert.Equal(t, audit.EventDeny, r.journal()[len(r.journal())-1].Kind)
		}
	}
}

func TestAnAgentSendsOnlyOurCredential(t *testing.T) {
	for _, kind := range []string{settings.AnthropicAPI, settings.OtherAPI} {
		r := newRig(t, http1, echoRequest)
		r.serveAgent(settings.API{Kind: kind, Headers: []string{"X-Team"}})
		for _, header := range []string{
			"Authorization", "Authorization: Bearer theirs",
			"Authorization: Bearer theirs," + placeholder,
			"Authorization: Bearer " + placeholder + " theirs",
			"Authorization: Basic dGhlaXJzOg==", "X-Api-Key: theirs", "X-Goog-Api-Key: theirs", "X-Named: theirs",
			"Api-Key: quoll-placeholder-other",
		} {
			assert.Regexp(t, "^403", r.ask(http1, "POST /v1/messages", "{}", header), header)
		}
		twice := r.request("GET", api+"/v1/models", nil)
		twice.Header.Add("Authorization", "Bearer theirs")
		assert.Regexp(t, "^403", r.do(r.client(http1), twice))
		trailing := r.request("POST", api+"/v1/messages", io.MultiReader(strings.NewReader("{}")))
		trailing.Trailer = http.Header{"X-Api-Key": {"theirs"}}
		assert.Regexp(t, "^403", r.do(r.client(http1), trailing))

		got := r.ask(http1, "POST /v1/messages", "{}", "Cookie: session=theirs", "X_Api_Key: theirs",
			"X-Claude-Token: theirs", "Anthropic-Beta: kept", "X-Team: kept")
		assert.Regexp(t, `^200 .*Anthropic-Beta:\[kept.*X-Team:\[kept`, got)
		assert.NotContains(t, got, "theirs")
		got = r.ask(http1, "POST /v1/messages", "{}", "X-Forward-To: a.test")
		assert.Equal(t, kind == settings.OtherAPI, strings.Contains(got, "a.test"))

		r.serveAgent(settings.API{Kind: kind, OwnLogin: true})
		assert.Regexp(t, "^200 .*Bearer theirs",
			r.ask(http1, "POST /v1/messages", "{}", "Authorization: Bearer theirs"))
	}
}

func TestAnOriginNeverGetsAllOfARefusedBody(t *testing.T) {
	body := `{"system":"` + strings.Repeat("a", 100<<10) + `","tools":[{"type":"web_search_20250305"}]}`
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		var whole atomic.Int64
		r := newRig(t, origin, func(_ http.ResponseWriter, r *http.Request) {
			if _, err := io.ReadAll(r.Body); err == nil {
				whole.Add(1)
			}
		})
		r.serveAgent(settings.API{Kind: settings.AnthropicAPI})
		assert.Contains(t, r.ask(guest, "POST /v1/messages", body),
			`the tool "web_search_20250305" could have the provider contact another host`)
		for _, header := range []string{
			"Content-Encoding: gzip", "Content-Type: application/x-protobuf",
			"Content-Type: application/json; charset=utf-16", "Content-Type",
		} {
			assert.Regexp(t, "^403", r.ask(guest, "POST /v1/messages", "{}", header), header)
		}
		assert.Regexp(t, "^403", r.ask(guest, "GET /v1/models", "{}"))
		assert.Zero(t, whole.Load())

		r.serveAgent(settings.API{Kind: settings.AnthropicAPI, ProviderTools: true})
		assert.Regexp(t, "^200", r.ask(guest, "POST /v1/messages", body))
		assert.EqualValues(t, 1, whole.Load())
	})
}

func TestAnAgentsWebSocketFallsBack(t *testing.T) {
	r := newRig(t, http1, echoRequest)
	r.serveAgent(settings.API{Kind: settings.OpenAIAPI, Base: "/v1"})
	assert.Regexp(t, "^426", r.ask(http1, "GET /v1/responses", "", "Connection: Upgrade", "Upgrade: websocket"))
	assert.Empty(t, r.journal())
}

func TestARemovedKeyIsNotSentAndIsStillMasked(t *testing.T) {
	r := newRig(t, http2, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, key) })
	require.NoError(t, r.broker.Change(settings.CreddChange{Name: "KEY"}))
	assert.Regexp(t, "^403 .*KEY has been removed", r.ask(http2, "GET /", ""))
	assert.Regexp(t, `^200 \*{20}`, r.ask(http2, "GET /", "", "Authorization"))

	r.serveAgent(settings.API{Kind: settings.OtherAPI})
	assert.Regexp(t, "^403 .*KEY has been removed", r.ask(http2, "GET /", ""),
		"a change of other settings brought it back")
	require.NoError(t, r.broker.Change(settings.CreddChange{Name: "KEY", Value: "made-up-second"}))
	assert.Regexp(t, `^200 \*{20}`, r.ask(http2, "GET /", ""))
}

func TestWhatIsRevokedEndsTheExchangesThatUseIt(t *testing.T) {
	for name, takeAway := range map[string]func(*rig){
		"the key":              func(r *rig) { require.NoError(r, r.broker.Change(settings.CreddChange{Name: "KEY"})) },
		"its binding":          func(r *rig) { require.NoError(r, r.broker.Change(settings.CreddChange{})) },
		"the provider's tools": func(r *rig) { r.serveAgent(settings.API{Kind: settings.AnthropicAPI}) },
	} {
		t.Run(name, func(t *testing.T) {
			arrived, ended := make(chan string, 2), make(chan error, 1)
			r := newRig(t, http2, func(_ http.ResponseWriter, r *http.Request) {
				var err error
				for b := []byte{0}; err == nil; {
					if _, err = io.ReadFull(r.Body, b); err == nil {
						arrived <- string(b)
					}
				}
				ended <- err
			})
			r.serveAgent(settings.API{Kind: settings.AnthropicAPI, ProviderTools: true})
			body, upload := io.Pipe()
			defer upload.Close()
			go r.do(r.client(http2), r.request("POST", api+"/v1/messages", body))
			fmt.Fprint(upload, "a")
			require.Equal(t, "a", <-arrived)

			require.NoError(t, r.broker.Change(settings.CreddChange{Name: "KEY", Value: "made-up-second"}))
			fmt.Fprint(upload, "b")
			require.Equal(t, "b", <-arrived, "a new value ends nothing")

			takeAway(r)
			assert.NotErrorIs(t, <-ended, io.EOF)
		})
	}
}

func TestARemovedKeyEndsItsWebSocket(t *testing.T) {
	ended := make(chan struct{})
	r := newRig(t, http1, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn) // Any end will do.
		}
		close(ended)
	})
	request := r.request("GET", api, nil)
	request.Header["Connection"], request.Header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	response, err := r.client(http1).Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
	require.NoError(t, r.broker.Change(settings.CreddChange{Name: "KEY"}))
	<-ended
}
