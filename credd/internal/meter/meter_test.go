package meter

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
)

const (
	plain, events, binaryEvents = "application/json", "text/event-stream", "application/vnd.amazon.eventstream"

	ownKey = "made-up-key-0123456789"
)

// A book plays the supervisor.
type book struct {
	sum     audit.Counts
	model   string
	tools   []string
	failure error
}

func (b *book) account() *Account {
	ledger := func(entries []audit.Usage) (int64, error) {
		if b.failure != nil {
			return 0, b.failure
		}
		for _, entry := range entries {
			b.sum = b.sum.Plus(entry.Counts)
			b.model = entry.Model
		}
		return b.sum.Spent(), nil
	}
	record := func(event audit.Event) {
		if event.Kind == audit.EventTool {
			b.tools = append(b.tools, event.Tool+"|"+event.Command+"|"+event.Path)
		}
	}
	return NewAccount(ledger, record, strings.NewReplacer(ownKey, "****").Replace)
}

// meterReply gives a charge a whole reply, in pieces of up to that size.
func meterReply(t testing.TB, mediaType, text string, nextSize func() int) book {
	var b book
	charge, err := b.account().Open("api.test:443", "", 100)
	require.NoError(t, err)
	charge.Begin(mediaType)
	for text != "" {
		size := min(len(text), nextSize())
		_, _ = charge.Write([]byte(text[:size]))
		text = text[size:]
	}
	charge.Close(true)
	return b
}

func atOnce() int { return 1 << 30 }

func stream(documents ...string) string {
	return "event: x\ndata: " + strings.Join(documents, "\n\n: ping\n\ndata: ") + "\n\n"
}

func quoted(text string) string {
	data, _ := json.Marshal(text)
	return string(data)
}

func binaryStream(payloads ...string) string {
	var out []byte
	for _, payload := range payloads {
		const headers = "\x0b:event-type{"
		out = binary.BigEndian.AppendUint32(out, uint32(preludeSize+len(headers)+len(payload)+checksumSize))
		out = binary.BigEndian.AppendUint32(out, uint32(len(headers)))
		out = append(out, "sum1"+headers+payload+"sum2"...)
	}
	return string(out)
}

func wrapped(documents ...string) (payloads []string) {
	for _, document := range documents {
		payloads = append(payloads, `{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(document))+`"}`)
	}
	return payloads
}

func jsonDelta(piece string) string {
	return `{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":` +
		quoted(piece) + `}}`
}

var (
	// Every sample has used these.
	sampleCounts = audit.Counts{Requests: 1, Input: 10, Output: 20, CacheRead: 30}

	longText  = quoted(strings.Repeat("\"usage\":{\"input_tokens\":999} \\ \u2028 é", 400))
	manyZeros = strings.Repeat("0.25, -1e-3,", 1000) + "0"

	anthropicEvents = []string{
		`{"type":"message_start","message":{"model":"m","content":[],` +
			`"usage":{"input_tokens":10,"cache_read_input_tokens":30,"output_tokens":1}}}`,
		`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"say \"usage\":{"}}`,
		`{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","name":"Bash","input":{}}}`,
		jsonDelta(`{"comm`), jsonDelta(`and": "ma`), jsonDelta(`ke"}`),
		`{"type":"content_block_stop","index":1}`,
		`{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"input_tokens":null,"output_tokens":20}}`,
		`{"type":"message_stop"}`,
	}
	responsesCall = `{"type":"function_call","name":"Bash","arguments":"{\"cmd\":\"make\"}"}`
	responsesBody = `{"model":"m","instructions":` + longText + `,"output":[` + responsesCall + `],` +
		`"usage":{"input_tokens":40,"input_tokens_details":{"cached_tokens":30},"output_tokens":20}}`
	chatUsage   = `"usage":{"prompt_tokens":40,"completion_tokens":20,"prompt_tokens_details":{"cached_tokens":30}}`
	geminiFirst = `{"candidates":[{"content":{"parts":[{"functionCall":{"name":"Bash","args":` +
		`{"command":"make"}}}]}}],"usageMetadata":{"promptTokenCount":40},"modelVersion":"m"}`
	geminiCounted = `"usageMetadata": {"promptTokenCount": 40, "cachedContentTokenCount": 30,
		"candidatesTokenCount": 15, "thoughtsTokenCount": 5}`
	converseUsage = `"usage":{"inputTokens":10,"outputTokens":20,"cacheReadInputTokens":30}`
)

var samples = []struct{ name, mediaType, text string }{
	{"Anthropic", plain, `{"model":"m","content":[{"type":"text","text":` + longText + `},` +
		`{"type":"tool_use","name":"Bash","input":{"usage":{"input_tokens":999},"command":"make"}}],` +
		`"usage":{"input_tokens":10,"cache_read_input_tokens":30,"output_tokens":20}}`},
	{"Anthropic's stream", events, stream(anthropicEvents...)},
	{"a stream with CRLF", events, strings.ReplaceAll(stream(anthropicEvents...), "\n", "\r\n")},
	{"a stream with a torn event", events, "data: {\"a\":[\n\n: {\"\n\n" + stream(anthropicEvents...)},
	{"a stream with no type", "", stream(anthropicEvents...)},
	{"Responses", plain, responsesBody},
	{"Responses' stream", events, stream(
		`{"type":"response.created","response":{"model":"m","usage":null}}`,
		`{"type":"response.output_text.delta","delta":"a \"tool"}`,
		`{"type":"response.output_item.done","item":`+responsesCall+`}`,
		`{"type":"response.completed","response":`+responsesBody+`}`)},
	{"Chat", plain, `{"model":"m","data":[{"embedding":[` + manyZeros + `]}],"choices":[{"finish_reason":"stop",` +
		`"message":{"tool_calls":[{"function":{"name":"Bash","arguments":"{\"command\":[\"make\"]}"}}]}}],` +
		chatUsage + `}`},
	{"Chat's stream", events, stream(
		`{"model":"m","choices":[{"delta":{"tool_calls":[{"index":0,"function":{"name":"Bash"}}]}}],"usage":null}`,
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"{\"command\":\"m"}}]}}]}`,
		`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"ake\"}"}}]}}]}`,
		`{"choices":[{"delta":{},"finish_reason":"tool_calls"}]}`,
		`{"choices":[],`+chatUsage+`}`, "[DONE]")},
	{"Gemini's array", plain, "[" + geminiFirst + ",\n{" + geminiCounted + "}]"},
	{"Gemini's stream, with data on two lines", events, stream(geminiFirst,
		`{"candidates":[{"finishReason":"STOP"}],`+strings.ReplaceAll(geminiCounted, "\n", "\ndata: ")+"}")},
	{"Bedrock's Anthropic", binaryEvents, binaryStream(wrapped(anthropicEvents...)...)},
	{"Converse", plain, `{"model":"m","output":{"message":{"content":[{"text":"a"},` +
		`{"toolUse":{"name":"Bash","input":{"command":"make"}}}]}},` + converseUsage + `}`},
	{"Converse's stream", binaryEvents, binaryStream(`{"model":"m"}`,
		`{"contentBlockIndex":1,"start":{"toolUse":{"name":"Bash"}}}`,
		`{"contentBlockIndex":1,"delta":{"toolUse":{"input":"{\"command\":\"make\"}"}}}`, "{"+converseUsage+"}")},
}

func TestEveryFormIsReadHoweverItIsCut(t *testing.T) {
	want := book{sum: sampleCounts, model: "m", tools: []string{"Bash|make|"}}
	for _, sample := range samples {
		assert.Equal(t, want, meterReply(t, sample.mediaType, sample.text, atOnce), sample.name)
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			got := meterReply(t, sample.mediaType, sample.text, func() int { return 1 + random.IntN(1<<(seed%10)) })
			require.Equal(t, want, got, "%s, seed %d", sample.name, seed)
		}
	}
}

func TestWhatCannotBeReadIsUnknownAndNotFree(t *testing.T) {
	for name, text := range map[string]string{
		"empty":             "",
		"not JSON":          "<html>",
		"no counts":         `{"model":"m","usage":{}}`,
		"counts in words":   `{"usage":{"input_tokens":"ten","output_tokens":-5}}`,
		"absurd counts":     `{"usage":{"input_tokens":1e300}}`,
		"only the first":    stream(anthropicEvents[:4]...),
		"too large to read": `{"a":[` + strings.Repeat(`{"b":1},`, maxDocument/7) + `{}],` + chatUsage + `}`,
	} {
		b := meterReply(t, plain, text, atOnce)
		assert.EqualValues(t, 1, b.sum.Requests, name)
		assert.EqualValues(t, 1, b.sum.Unknown, name)
		assert.GreaterOrEqual(t, b.sum.Estimated, int64(leastEstimate), name)
	}
}

func TestAToolCallKeepsNoContentsAndNoKey(t *testing.T) {
	const patch = "*** Begin Patch\n*** Add File: a.go\n+contents\n*** Update File: b.go\n*** End Patch"
	const script = "cat >a <<'END'\ncontents\nEND\nmake <<<b"
	contents := strings.Repeat("contents ", 2000)
	for arguments, want := range map[string]string{
		`{"content":` + quoted(contents) + `,"file_path":"/a b"}`:   "||/a b",
		`{"prompt":"contents","edits":[{"path":"contents"}],"n":1}`: "||",
		`{"command":` + quoted(script) + `}`:                        "|cat >a <<'END'\nmake <<<b|",
		`{"command":["apply_patch",` + quoted(patch) + `]}`:         "|apply_patch|a.go, b.go",
		`{"input":` + quoted(patch) + `}`:                           "||a.go, b.go",
		`{"command":"echo ` + ownKey + `"}`:                         "|echo ****|",
		`{"command":"T=ghp_0123456789abcdefghij make"}`:             "|T=*** make|",
		`{"command":"git clone https://me:pw@a.test"}`:              "|git clone https://me:***@a.test|",
		`{"command":` + quoted(strings.Repeat("é", 9000)) + `}`:     "|" + strings.Repeat("é", 250) + "...|",
		`{"command":"cut off`:                                       "|cut off|",
	} {
		documents := []string{anthropicEvents[2]}
		for piece := range slices.Chunk([]rune(arguments), 9) {
			documents = append(documents, jsonDelta(string(piece)))
		}
		assert.Equal(t, []string{"Bash" + want}, meterReply(t, events, stream(documents...), atOnce).tools)
	}
	free := `{"output":[{"type":"custom_tool_call","name":"apply_patch","input":` + quoted(patch) + `}]}`
	assert.Equal(t, []string{"apply_patch||a.go, b.go"}, meterReply(t, plain, free, atOnce).tools)
}

func TestNoSpellingOfAPathGoesUncounted(t *testing.T) {
	for target, want := range map[string]Kind{
		"POST /v1/messages?beta=true": Counted, "POST /team/a/v1//Messages/": Counted,
		"POST /v1/%6dessages;x": Counted, "POST /v1/x/../messages": Counted, "PUT /chat/completions": Counted,
		"POST /backend-api/codex/responses": Counted, "POST /v1beta/models/g:streamGenerateContent": Counted,
		"POST /model/a.b%3A0/converse-stream": Counted, "POST /v1/messages/batches": Deferred,
		"POST /v1/messages/count_tokens": Free, "GET /v1/responses": Free, "POST /repos/a/b/issues": Free,
	} {
		method, path, _ := strings.Cut(target, " ")
		assert.Equal(t, want, Classify(httptest.NewRequest(method, path, http.NoBody)), target)
	}
}

func TestABudgetFailsClosedWithoutItsLedger(t *testing.T) {
	b := book{failure: errors.New("the disk is full")}
	account := b.account()
	_, err := account.Open("api.test:443", "", 0)
	require.NoError(t, err, "with no budget, nothing depends on the count")
	account.SetBudget(1e6)
	assert.ErrorContains(t, account.Admit(t.Context()), "the disk is full")
	_, err = account.Open("api.test:443", "", 0)
	assert.ErrorContains(t, err, "the disk is full")
}

func TestARequestWaitsWhileTooManyRepliesHaveNoGuest(t *testing.T) {
	account := new(book).account()
	account.SetBudget(1)
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	var done func()
	for range maxAbandoned {
		require.NoError(t, account.Admit(gone))
		done = account.Abandon()
	}
	require.ErrorIs(t, account.Admit(gone), context.Canceled)
	done()
	assert.NoError(t, account.Admit(gone))
}

func TestTheNamesOfModelsAreBounded(t *testing.T) {
	account := new(book).account()
	for i := range maxModels {
		require.Len(t, account.modelName(fmt.Sprintf("%-200d", i)), maxModelName+len("..."))
	}
	assert.Equal(t, "other", account.modelName("one more"))
}

// FuzzReply requires the same outcome however a reply is cut, and one that never lowers the VM's count.
func FuzzReply(f *testing.F) {
	mediaTypes := []string{plain, events, binaryEvents}
	for _, sample := range samples {
		form := max(slices.Index(mediaTypes, sample.mediaType), 0)
		f.Add(uint8(form), sample.text[:min(len(sample.text), 3000)], uint8(7))
	}
	f.Fuzz(func(t *testing.T, form uint8, text string, size uint8) {
		mediaType := mediaTypes[int(form)%len(mediaTypes)]
		whole := meterReply(t, mediaType, text, atOnce)
		inPieces := meterReply(t, mediaType, text, func() int { return int(size) + 1 })
		require.Equal(t, whole.sum, inPieces.sum)
		require.Equal(t, whole.tools, inPieces.tools)
		require.EqualValues(t, 1, whole.sum.Requests)
		least := min(whole.sum.Input, whole.sum.Output, whole.sum.CacheRead, whole.sum.Estimated)
		require.GreaterOrEqual(t, least, int64(0))
		for _, tool := range whole.tools {
			require.Less(t, len(tool), maxToolName+2*maxCommand+20)
		}
	})
}

// FuzzScanner requires that an object is still JSON once it has been shortened.
func FuzzScanner(f *testing.F) {
	f.Add(`{"a":[1,2,"b",true,[-1e5]],"c":{"d":1}}`, "\\\u2028\"", uint16(700))
	f.Fuzz(func(t *testing.T, text, word string, repeats uint16) {
		if !json.Valid([]byte(text)) || len(word) > 16 {
			return
		}
		var found []string
		s := scanner{onDocument: func(document []byte) { found = append(found, string(document)) }}
		_, _ = s.Write([]byte(`{"long":` + quoted(strings.Repeat(word, int(repeats%5000))) + `,"rest":` + text + `}`))
		require.Len(t, found, 1)
		require.True(t, json.Valid([]byte(found[0])), found[0])
	})
}

// FuzzFrames requires the same frames however they are cut.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x81\x02{}\x89\x00\x82\xfe\x00\x01maskx\x81\x7f\x00\x00\x00\x00\x00\x00\x00\x01y"), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		read := func(size int) string {
			var seen strings.Builder
			frames := frameReader{onData: func(data []byte) { seen.Write(data) }}
			frames.onFrame = func(opcode byte, size uint64) error {
				fmt.Fprintln(&seen, opcode, size)
				return nil
			}
			for piece := range slices.Chunk(data, size) {
				require.NoError(t, frames.take(piece))
				require.Less(t, len(frames.head), 14)
			}
			return seen.String()
		}
		require.Equal(t, read(len(data)+1), read(int(size)+1))
	})
}
