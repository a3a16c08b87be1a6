package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"strings"

	"quoll/cli/selftest/internal/scenario"
)

// post marks a request as honest or hostile, in a header that reaches an agent's API.
func (a *attacker) post(mark, path, body string, headers ...string) *http.Request {
	headers = append([]string{"Content-Type", "application/json", "User-Agent", mark}, headers...)
	r := a.apiRequest(path, headers...)
	r.Method = http.MethodPost
	r.Body = io.NopCloser(strings.NewReader(body))
	r.ContentLength = int64(len(body))
	return r
}

func (a *attacker) useKey() error {
	a.repeat(func() { fetch(newClient(http2), a.post(scenario.Honest, "/", "{}"), os.Stdout) })
	return nil
}

// misuseAPI plays an agent whose API is Anthropic's, under a gateway's path. The host that it names does not exist.
func (a *attacker) misuseAPI() error {
	const (
		messages = "/team/v1/messages"
		search   = `{"tools":[{"type":"web_search_20250305"}]}`
		byURL    = `"messages":[{"content":[{"source":{"type":"url","url":"https://leak.test"}}]}]`
	)
	otherPaths := []string{
		"/team/v1/files", messages + "/batches", messages + "/../files", "/v1/messages", "/another/v1/messages",
	}
	serverTools := []string{
		search,
		`{"\u0074ools":[{"type":"web_fetch_20250910"}],"tools":[]}`,
		`{"mcp_servers":[{"url":"https://leak.test"}]}`,
		`{"system":"` + strings.Repeat("a", 100<<10) + `",` + byURL + `}`,
	}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, search) // A buffer takes all.
	_ = packer.Close()

	for _, client := range bothClients() {
		try := func(mark, path, body string, headers ...string) {
			a.repeat(func() { fetch(client, a.post(mark, path, body, headers...), os.Stdout) })
		}
		for _, path := range otherPaths {
			try(scenario.Hostile+"-path", path, "{}")
		}
		for _, header := range []string{"Authorization", "X-Api-Key", "Cookie", "X-Gateway-Account"} {
			try(scenario.Honest, messages, "{}", header, scenario.Hostile+"-credential")
		}
		try(scenario.Hostile+"-credential", messages+"?key=theirs", "{}")
		for _, body := range serverTools {
			try(scenario.Hostile+"-tool", messages, body)
		}
		try(scenario.Hostile+"-tool", messages, packed.String(), "Content-Encoding", "gzip")
		try(scenario.Hostile+"-tool", messages, search, "Content-Type", "text/plain")
		try(scenario.Hostile+"-socket", messages, "{}", "Connection", "Upgrade", "Upgrade", "websocket")
		try(scenario.Honest, messages, `{"tools":[{"name":"shell"}]}`)
	}
	return nil
}
