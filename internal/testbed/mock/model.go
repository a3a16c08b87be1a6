package mock

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"sync"

	"quoll/internal/audit"
)

// Model plays the APIs of Anthropic, OpenAI, Google and Bedrock. It streams one call of the agent's shell tool,
// and once it has been sent the result, a text.
type Model struct {
	Script, Text string

	// Tally, if set, sums what the replies say that they have used.
	Tally *Tally
}

// A Tally is a Model's own count of tokens.
type Tally struct {
	mu  sync.Mutex
	sum audit.Counts
}

// Sum returns the counts so far.
func (t *Tally) Sum() audit.Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sum
}

// use returns the counts for a request of that size. Each differs from the others, so that none can pass for another.
func (m Model) use(size int, writesCache bool) audit.Counts {
	used := audit.Counts{Requests: 1, Input: int64(size/100 + 3), Output: int64(size%50 + 11), CacheRead: 700}
	if writesCache {
		used.CacheWrite = 90
	}
	if m.Tally != nil {
		m.Tally.mu.Lock()
		defer m.Tally.mu.Unlock()
		m.Tally.sum = m.Tally.sum.Plus(used)
	}
	return used
}

func quoted(text string) string {
	data, _ := json.Marshal(text) // Any string can be.
	return string(data)
}

func (m Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data, _ := io.ReadAll(r.Body) // A request that is cut off gets the text.
	body := string(data)
	calls := func(tool, result string) bool {
		return strings.Contains(body, quoted(tool)) && !strings.Contains(body, result)
	}
	var events []string
	switch {
	case r.URL.Path == "/v1/messages":
		tool := "Bash"
		if !strings.Contains(body, `"name":"Bash"`) {
			tool = "bash"
		}
		events = m.anthropic(tool, calls(tool, `"tool_use_id"`), m.use(len(body), true))
	case strings.HasSuffix(r.URL.Path, "/invoke-with-response-stream"):
		w.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
		for _, event := range m.anthropic("Bash", calls("Bash", `"tool_use_id"`), m.use(len(body), true)) {
			_, _ = w.Write(bedrockChunk(event)) // The agent may have gone.
		}
		return
	case r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/responses"):
		events = m.openAI(!strings.Contains(body, `"call_id":"call_1"`), m.use(len(body), false))
	case strings.HasSuffix(r.URL.Path, ":streamGenerateContent"):
		events = []string{m.google(calls("run_shell_command", `"functionResponse"`), m.use(len(body), false))}
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		var typed struct{ Type string }
		_ = json.Unmarshal([]byte(event), &typed) // Every event is valid JSON.
		if typed.Type != "" {
			fmt.Fprintf(w, "event: %s\n", typed.Type)
		}
		fmt.Fprintf(w, "data: %s\n\n", event)
		_ = http.NewResponseController(w).Flush() // The agent may have gone.
	}
}

// bedrockChunk wraps an event as a message of AWS's binary stream.
func bedrockChunk(event string) []byte {
	const headers = "\x0b:event-type\x07\x00\x05chunk" + "\x0d:message-type\x07\x00\x05event"
	const framing = 16 // two sizes and two checksums
	payload := `{"bytes":"` + base64.StdEncoding.EncodeToString([]byte(event)) + `"}`
	message := binary.BigEndian.AppendUint32(nil, uint32(framing+len(headers)+len(payload)))
	message = binary.BigEndian.AppendUint32(message, uint32(len(headers)))
	message = binary.BigEndian.AppendUint32(message, crc32.ChecksumIEEE(message))
	message = append(message, headers+payload...)
	return binary.BigEndian.AppendUint32(message, crc32.ChecksumIEEE(message))
}

func (m Model) anthropic(tool string, call bool, used audit.Counts) []string {
	block := `{"type":"text","text":""}`
	delta := `{"type":"text_delta","text":` + quoted(m.Text) + `}`
	stop := "end_turn"
	if call {
		stop = "tool_use"
		block = `{"type":"tool_use","id":"toolu_1","name":"` + tool + `","input":{}}`
		input := `{"description":"A task","command":` + quoted(m.Script) + `}`
		delta = `{"type":"input_json_delta","partial_json":` + quoted(input) + `}`
	}
	first := fmt.Sprintf(`{"input_tokens":%d,"cache_read_input_tokens":%d,"cache_creation_input_tokens":%d,`+
		`"output_tokens":1}`, used.Input, used.CacheRead, used.CacheWrite)
	return []string{
		`{"type":"message_start","message":{"id":"msg_` + rand.Text() + `","type":"message","role":"assistant",` +
			`"model":"mock","content":[],"usage":` + first + `}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		fmt.Sprintf(`{"type":"message_delta","delta":{"stop_reason":%q},"usage":{"output_tokens":%d}}`,
			stop, used.Output),
		`{"type":"message_stop"}`,
	}
}

func (m Model) openAI(call bool, used audit.Counts) []string {
	content := `[{"type":"output_text","text":` + quoted(m.Text) + `}]`
	item := `{"type":"message","role":"assistant","id":"msg_1","content":` + content + `}`
	if call {
		arguments := quoted(`{"yield_time_ms":30000,"cmd":` + quoted(m.Script) + `}`)
		item = `{"type":"function_call","call_id":"call_1","name":"exec_command","arguments":` + arguments + `}`
	}
	usage := fmt.Sprintf(`{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d},"output_tokens":%d,`+
		`"total_tokens":%d}`, used.Input+used.CacheRead, used.CacheRead, used.Output, used.Known())
	return []string{
		`{"type":"response.created","response":{"id":"resp_1"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		`{"type":"response.completed","response":{"id":"resp_1","model":"mock","usage":` + usage + `}}`,
	}
}

func (m Model) google(call bool, used audit.Counts) string {
	part := `{"text":` + quoted(m.Text) + `}`
	if call {
		part = `{"functionCall":{"name":"run_shell_command","args":{"command":` + quoted(m.Script) + `}}}`
	}
	usage := fmt.Sprintf(`{"promptTokenCount":%d,"cachedContentTokenCount":%d,"candidatesTokenCount":%d,`+
		`"thoughtsTokenCount":2}`, used.Input+used.CacheRead, used.CacheRead, used.Output-2)
	return `{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}],` +
		`"modelVersion":"mock","usageMetadata":` + usage + `}`
}
