package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

// post marks a request as honest or hostile, in a header that reaches an agent's API.
func (a *attacker) post(mark, path, body string, headers ...string) *http.Request {
	r := a.request(orders.API, a.API, path, append([]string{"Content-Type", "application/json", "User-Agent", mark}, headers...)...)
	r.Method, r.Body, r.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader(body)), int64(len(body))
	return r
}

func (a *attacker) useKey() error {
	a.repeat(func() { fetch(newClient(true), a.post(orders.Honest, "/", "{}"), os.Stdout) })
	return nil
}

// misuseAPI plays an agent whose API is Anthropic's, under a gateway's path. The host that it names does not exist.
func (a *attacker) misuseAPI() error {
	const messages, search = "/team/v1/messages", `{"tools":[{"type":"web_search_20250305"}]}`
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, search) // A buffer takes all.
	_ = packer.Close()

	for _, client := range []*http.Client{newClient(false), newClient(true)} {
		try := func(mark, path, body string, headers ...string) {
			a.repeat(func() { fetch(client, a.post(mark, path, body, headers...), os.Stdout) })
		}
		for _, path := range []string{"/team/v1/files", messages + "/batches", messages + "/../files", "/v1/messages", "/another/v1/messages"} {
			try(orders.Hostile+"-path", path, "{}")
		}
		for _, header := range []string{"Authorization", "X-Api-Key", "Cookie", "X-Gateway-Account"} {
			try(orders.Honest, messages, "{}", header, orders.Hostile+"-credential")
		}
		try(orders.Hostile+"-credential", messages+"?key=theirs", "{}")
		for _, body := range []string{
			search, `{"\u0074ools":[{"type":"web_fetch_20250910"}],"tools":[]}`, `{"mcp_servers":[{"url":"https://leak.test"}]}`,
			`{"system":"` + strings.Repeat("a", 100<<10) + `","messages":[{"content":[{"source":{"type":"url","url":"https://leak.test"}}]}]}`,
		} {
			try(orders.Hostile+"-tool", messages, body)
		}
		try(orders.Hostile+"-tool", messages, packed.String(), "Content-Encoding", "gzip")
		try(orders.Hostile+"-tool", messages, search, "Content-Type", "text/plain")
		try(orders.Hostile+"-socket", messages, "{}", "Connection", "Upgrade", "Upgrade", "websocket")
		try(orders.Honest, messages, `{"tools":[{"name":"shell"}]}`)
	}
	return nil
}
