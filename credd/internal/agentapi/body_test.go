package agentapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"quoll/credd/internal/rules"
	"quoll/schemas/settings"
)

const anthropic, openAI, google = settings.AnthropicAPI, settings.OpenAIAPI, settings.GoogleAPI

// send returns what the origin would get.
func send(kind string, body io.Reader) (string, error) {
	passed, err := io.ReadAll(newCheckedBody(io.NopCloser(body), providers[kind]))
	return string(passed), err
}

type sample struct{ kind, body string }

// honest has the shapes that the three agents send, with URLs wherever a user's work may have them.
var honest = []sample{
	{anthropic, `{"model":"claude-opus","max_tokens":1e3,"stream":true,"container":null,"mcp_servers":[],
		"system":[{"type":"text","text":"see https://a.test \ud83d"}],
		"messages":[{"role":"assistant","content":[{"type":"tool_use","name":"WebFetch",
		"input":{"url":"https://a.test","tools":[{"type":"mcp"}],"größe":1}}]},
		{"role":"user","content":[{"type":"tool_result","content":[{"type":"image","source":{"type":"base64",
		"data":"AAAA"}}]}]},
		{"role":"system","content":[{"type":"tool_addition","tool":{"definition":{"name":"a",
		"input_schema":{"type":"object","properties":{"url":{"type":"string"}}}}}}]}],
		"tools":[{"name":"WebFetch","input_schema":{"type":"object","properties":{"url":{"format":"uri"},
		"headers":{}}}},{"type":"tool_search_tool_regex_20251119"}]}`},
	{openAI, `{"model":"gpt-5","store":false,"input":[{"type":"additional_tools","tools":[{"type":"namespace",
		"tools":[{"type":"custom","format":{"type":"grammar"}},
		{"type":"function","parameters":{"properties":{"image_url":{"type":"string"}}}}]}]},
		{"type":"function_call","arguments":"{\"url\":\"https://a.test\"}"},
		{"type":"web_search_call","action":{"type":"open_page","url":"https://a.test"}},
		{"type":"message","content":[{"type":"input_image","image_url":"data:image/png;base64,AAAA"},
		{"type":"input_file","file_data":"data:application/pdf;base64,AAAA"}]}]}`},
	{openAI, `{"messages":[{"content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA",
		"detail":"low"}}]}],
		"tools":[{"type":"function","function":{"name":"a","parameters":{"properties":{"url":{"type":"string"}}}}}]}`},
	{google, `{"contents":[{"parts":[{"functionCall":{"args":{"url":"https://a.test"}}},
		{"functionResponse":{"response":{"fileData":"x"}}},{"inlineData":{"data":"AAAA"}}]}],
		"tools":[{"functionDeclarations":[{"name":"a",
		"parametersJsonSchema":{"properties":{"url":{"type":"string"}}}}]}]} ` + "\r\n"},
}

// outward has each way in which the providers' SDKs, or a gateway, let a request name a host.
var outward = []sample{
	{anthropic, `{"tools":[{"type":"web_search_20250305","name":"web_search"}]}`},
	{anthropic, `{"tools":[{"name":"a"},{"type":"web_fetch_20260318"}]}`},
	{anthropic, `{"tools":[{"type":"code_execution_20260521"}]}`},
	{anthropic, `{"tools":[{"type":"not_invented_yet_20300101"}]}`},
	{anthropic, `{"tools":[{"type":"mcp_toolset"}]}`},
	{anthropic, `{"mcp_servers":[{"name":"a"}]}`},
	{anthropic, `{"fallbacks":[{"tools":[{"type":"web_fetch_20250910"}]}]}`},
	{anthropic, `{"container":"container_1"}`},
	{anthropic, `{"messages":[{"content":[{"type":"image","source":{"type":"url","url":"https://a.test"}}]}]}`},
	{anthropic, `{"messages":[{"content":[{"type":"tool_result","content":[{"type":"document",
		"source":{"url":"https://a.test"}}]}]}]}`},
	{anthropic, `{"messages":[{"content":[{"type":"tool_addition",
		"tool":{"definition":{"type":"web_fetch_20250910"}}}]}]}`},
	{anthropic, `{"messages":[{"content":[{"type":"compaction","tool_changes":[
		{"tool":{"definition":{"type":"web_search_20260209"}}}]}]}]}`},
	{anthropic, `{"api_base":"https://a.test"}`},
	{anthropic, `{"api_key":"theirs"}`},
	{openAI, `{"tools":[{"type":"web_search","external_web_access":false}]}`},
	{openAI, `{"tools":[{"type":"mcp","connector_id":"connector_gmail"}]}`},
	{openAI, `{"tools":[{"type":"shell","environment":{"type":"container_auto"}}]}`},
	{openAI, `{"tools":[{"type":"code_interpreter"}]}`},
	{openAI, `{"tools":[{"type":"image_generation","input_image_mask":{"image_url":"https://a.test"}}]}`},
	{openAI, `{"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[
		{"type":"web_search_preview"}]}]}]}`},
	{openAI, `{"input":[{"content":[{"type":"input_image","image_url":"https://a.test/data:"}]}]}`},
	{openAI, `{"input":[{"output":[{"type":"input_file","file_url":"//a.test"}]}]}`},
	{openAI, `{"input":[{"content":[{"type":"input_file","file_data":"https://a.test"}]}]}`},
	{openAI, `{"messages":[{"content":[{"image_url":{"url":"https://a.test"}}]}]}`},
	{openAI, `{"prompt":{"id":"pmpt_1"}}`},
	{openAI, `{"web_search_options":{}}`},
	{openAI, `{"model":"gpt-4o-search-preview"}`},
	{openAI, `{"model":"` + strings.Repeat("a", maxToken) + `:online"}`},
	{openAI, `{"tools":"[{\"type\":\"web_search\"}]"}`},
	{google, `{"tools":[{"googleSearch":{}}]}`},
	{google, `{"tools":{"url_context":{}}}`},
	{google, `{"tools":[{"functionDeclarations":[],"exaAiSearch":{}}]}`},
	{google, `{"generateContentRequest":{"tools":[{"mcpServers":[]}]}}`},
	{google, `{"contents":[{"parts":[{"fileData":{"fileUri":"https://a.test"}}]}]}`},
	{google, `{"contents":[{"parts":[{"function_response":{"parts":[{"file_data":{}}]}}]}]}`},
	{google, `{"cachedContent":"cachedContents/a"}`},
	{google, `{"webhookConfig":{"uris":["https://a.test"]}}`},
}

// disguised are read as one of the outward by some server, or are not JSON.
var disguised = []string{
	`{"tools":[{"type":"web_search"}],"tools":[]}`, `{"tools":[],"tools":[{"type":"web_search"}]}`,
	`{"tools":[{"type":"function","type":"web_search"}]}`, `{"tools":[{"type":"web_search","type":"function"}]}`,
	`{"\u0074ools":[{"t\u0079pe":"web\u005fsearch"}]}`, `{"TOOLS":[{"Type":"web_search"}]}`,
	`{"toolſ":[{"type":"web_search"}]}`,
	`{"tools\u0000x":[{"type":"web_search"}]}`, `{"tools":[{"type":["web_search"]}]}`, `{"tools":[{"type":{"a":1}}]}`,
	`{"` + strings.Repeat("_", maxToken) + `tools":[{"type":"web_search"}]}`, `{"input":[{"image_url":" data:"}]}`,
	`{}{"tools":[{"type":"web_search"}]}`, `{} x`, `{}"`, `[{}]`, `"a"`, `1`, `{`, `{"a":"`, ` `, "\uFEFF{}",
	`{'tools':[]}`, `{tools:[]}`, `{"a":1,}`, `{/**/}`, `{"a":NaN}`,
	"{\"a\":\"" + strings.Repeat("a", 2*maxToken) + "\xc3\"}",
	`{"a":"` + strings.Repeat("a", 2*maxToken) + `\u"}`,
	"{\"a\":\"" + strings.Repeat("a", 2*maxToken) + "\n\"}",
	`{"a":` + strings.Repeat("1", maxToken+1) + `}`,
	`{"a":` + strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth) + `}`,
}

func requireRefused(t require.TestingT, body, passed string, err error) {
	_, isRefusal := errors.AsType[*rules.Refusal](err)
	require.True(t, isRefusal, "%s: %v", body, err)
	require.Less(t, len(passed), max(len(body), 1), "the origin got all of %s", body)
}

func TestWhatAgentsSendPassesAsItIs(t *testing.T) {
	for _, s := range honest {
		for _, body := range []io.Reader{
			strings.NewReader(s.body),
			iotest.OneByteReader(strings.NewReader(s.body)),
			iotest.DataErrReader(strings.NewReader(s.body)),
		} {
			passed, err := send(s.kind, body)
			require.NoError(t, err, s.body)
			assert.Equal(t, s.body, passed)
		}
	}
}

func TestWhatNamesAHostIsRefused(t *testing.T) {
	samples := outward
	for _, body := range disguised {
		samples = append(samples, sample{openAI, body})
	}
	for i, s := range samples {
		for _, body := range []io.Reader{strings.NewReader(s.body), iotest.OneByteReader(strings.NewReader(s.body))} {
			passed, err := send(s.kind, body)
			requireRefused(t, s.body, passed, err)
			if i < len(outward) {
				assert.ErrorContains(t, err, "--allow public")
			}
		}
	}
}

// repeated is an endless text.
type repeated string

func (r repeated) Read(p []byte) (n int, _ error) {
	for n+len(r) <= len(p) {
		n += copy(p[n:], r)
	}
	if n == 0 {
		n = copy(p, r)
	}
	return n, nil
}

func TestALargeBodyTakesLittleMemory(t *testing.T) {
	const size = 8 << 20
	for _, parts := range [][3]string{
		{`{"data":"`, "QUJD", `"`}, {`{"text":"`, `é\n`, `"`}, {`{"a":1`, " \n", ""}, {`{"a":[0`, ",1234567", "]"},
	} {
		body := newCheckedBody(io.NopCloser(io.MultiReader(
			strings.NewReader(parts[0]), io.LimitReader(repeated(parts[1]), size),
			strings.NewReader(parts[2]+`,"mcp_servers":[{}]}`),
		)), providers[anthropic])
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		passed, err := io.Copy(io.Discard, body)
		runtime.GC()
		runtime.ReadMemStats(&after)
		runtime.KeepAlive(body)
		assert.ErrorContains(t, err, "mcp_servers")
		assert.GreaterOrEqual(t, passed, int64(size))
		assert.Less(t, int64(after.HeapAlloc)-int64(before.HeapAlloc), int64(size/32), parts[1])
	}
}

func TestABodyHasALimit(t *testing.T) {
	endless := io.MultiReader(strings.NewReader(`{"a":"`), repeated(strings.Repeat("a", 1024)))
	passed, err := io.Copy(io.Discard, newCheckedBody(io.NopCloser(endless), providers[anthropic]))
	assert.ErrorContains(t, err, "over 512 MiB")
	assert.LessOrEqual(t, passed, int64(maxBody))
}

// respell writes the same JSON with other spaces and escapes, and puts long strings before some of its fields.
func respell(t *rapid.T, body string) string {
	var out strings.Builder
	inString, skip := false, 0
	for i, r := range body {
		switch {
		case skip > 0:
			skip--
		case r == '\\' && body[i+1] == 'u':
			skip = 5
		case r == '\\':
			skip = 1
		case r == '"':
			inString = !inString
		case inString && r < utf8.RuneSelf && rapid.IntRange(0, 9).Draw(t, "escape") == 0:
			fmt.Fprintf(&out, `\u%04x`, r)
			continue
		case !inString && r == ',':
			out.WriteString(rapid.StringMatching(`[ \t\r\n]{0,3}`).Draw(t, "space"))
		}
		out.WriteRune(r)
	}
	filler, _ := json.Marshal(strings.Repeat(rapid.String().Draw(t, "filler"), rapid.IntRange(0, 200).Draw(t, "times")))
	return `{"filler":` + string(filler) + "," + out.String()[1:]
}

func inPieces(t *rapid.T, body string) io.Reader {
	var pieces []io.Reader
	for body != "" {
		n := rapid.IntRange(1, len(body)).Draw(t, "piece")
		pieces, body = append(pieces, strings.NewReader(body[:n])), body[n:]
	}
	return io.MultiReader(pieces...)
}

func TestNoSpellingOrCutChangesAVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		good := rapid.SampledFrom(honest).Draw(t, "honest")
		body := respell(t, good.body)
		passed, err := send(good.kind, inPieces(t, body))
		require.NoError(t, err)
		require.Equal(t, body, passed)

		bad := rapid.SampledFrom(outward).Draw(t, "outward")
		body = respell(t, bad.body)
		require.True(t, json.Valid([]byte(body)))
		passed, err = send(bad.kind, inPieces(t, body))
		requireRefused(t, body, passed, err)
	})
}

// FuzzBody holds the stream to encoding/json, which reads a whole body.
func FuzzBody(f *testing.F) {
	for _, s := range append(honest, outward...) {
		f.Add([]byte(s.body))
	}
	for _, body := range disguised {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		passed, err := send(openAI, iotest.OneByteReader(bytes.NewReader(body)))
		if err != nil {
			requireRefused(t, string(body), passed, err)
			return
		}
		require.Equal(t, string(body), passed)
		require.True(t, json.Valid(body) && utf8.Valid(body))
		var request struct{ Tools []struct{ Type *string } }
		if json.Unmarshal(body, &request) == nil {
			for _, tool := range request.Tools {
				require.True(t, tool.Type == nil || providers[openAI].toolTypes.MatchString(*tool.Type))
			}
		}
		_, err = send(openAI, bytes.NewReader(body))
		require.NoError(t, err)
	})
}

func BenchmarkBody(b *testing.B) {
	message := `{"role":"user","content":[{"type":"text","text":"` + strings.Repeat(`some code();\n`, 150) + `"}]},`
	body := `{"messages":[` + strings.Repeat(message, 500) + `{}]}`
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		_, err := io.Copy(io.Discard, newCheckedBody(io.NopCloser(strings.NewReader(body)), providers[anthropic]))
		require.NoError(b, err)
	}
}
