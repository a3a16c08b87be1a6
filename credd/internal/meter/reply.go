package meter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"quoll/internal/audit"
)

// maxOpenCalls bounds the tool calls whose arguments are arriving at once. Past it, the oldest is taken as it is.
const maxOpenCalls = 16

// A document is a whole reply, or one event of a stream. It has the fields of every provider's, since a gateway may
// answer in any form at any path.
type document struct {
	body
	Type  string `json:"type"`
	Index int    `json:"index"`

	// Anthropic's events.
	Message      body  `json:"message"`
	ContentBlock block `json:"content_block"`
	Delta        struct {
		PartialJSON string `json:"partial_json"`
		ToolUse     struct {
			Input string `json:"input"`
		} `json:"toolUse"`
	} `json:"delta"`

	// OpenAI's.
	Response body     `json:"response"`
	Item     block    `json:"item"`
	Choices  []choice `json:"choices"`

	// Gemini's.
	ModelVersion  string      `json:"modelVersion"`
	UsageMetadata usage       `json:"usageMetadata"`
	Candidates    []candidate `json:"candidates"`
	ToolCall      struct {
		FunctionCalls []block `json:"functionCalls"`
	} `json:"toolCall"`

	// Those of Bedrock's Converse, whose counts are in body.
	BlockIndex int `json:"contentBlockIndex"`
	Start      struct {
		ToolUse block `json:"toolUse"`
	} `json:"start"`
}

// A body is a whole reply, or what an event says of it.
type body struct {
	Model   string  `json:"model"`
	Usage   usage   `json:"usage"`
	Content []block `json:"content"`
	Output  outputs `json:"output"`
}

// outputs are a list for OpenAI, and lie in a message for Bedrock.
type outputs []block

// UnmarshalJSON takes what it can of either form.
func (o *outputs) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte("[")) {
		decodeLoosely(text, (*[]block)(o))
		return nil
	}
	var converse struct {
		Message struct {
			Content []struct {
				ToolUse block `json:"toolUse"`
			} `json:"content"`
		} `json:"message"`
	}
	decodeLoosely(text, &converse)
	for _, part := range converse.Message.Content {
		*o = append(*o, part.ToolUse)
	}
	return nil
}

type choice struct {
	Message      chatMessage `json:"message"`
	Delta        chatMessage `json:"delta"`
	FinishReason string      `json:"finish_reason"`
}

type chatMessage struct {
	ToolCalls []struct {
		Index    int   `json:"index"`
		Function block `json:"function"`
	} `json:"tool_calls"`
}

type candidate struct {
	FinishReason string `json:"finishReason"`
	Content      struct {
		Parts []struct {
			FunctionCall block `json:"functionCall"`
		} `json:"parts"`
	} `json:"content"`
}

// decodeLoosely reports whether text is JSON. A field of another type is left empty, since providers use one name for
// different things.
func decodeLoosely[T any](text []byte, into *T) bool {
	err := json.Unmarshal(text, into)
	_, isOtherType := errors.AsType[*json.UnmarshalTypeError](err)
	return err == nil || isOtherType
}

// A reply is what has been learnt from the documents that answer one request.
type reply struct {
	onCall func(toolCall)

	model  string
	counts audit.Counts

	// hasCounts says that some have been stated, and isComplete that those were the last. awaitsDelta is set from
	// Anthropic's first event, whose counts are only a start, until its last.
	hasCounts, isComplete, awaitsDelta bool

	hasBegun bool
	hasItems bool // OpenAI has sent its output an item at a time, and will repeat it.

	// unread is the latest of Gemini's events, each of which has the counts so far.
	unread []byte

	openCalls map[int]*openCall
	lastPiece *pieceEvent
}

func (r *reply) counted() audit.Counts {
	counts := r.counts
	counts.Requests = 1
	return counts
}

// Most events are only text. One is decoded only if it has one of these, as the scanner has shortened it.
var (
	notableWords = byteStrings(`"usage":{`, `"tool`, `"partial_json"`, `_block_stop"`, `_item.done"`,
		`"finish_reason":"`, `"finishReason"`, `"functionCall"`)
	geminiCounts = []byte(`"usageMetadata"`)
)

func byteStrings(texts ...string) (list [][]byte) {
	for _, text := range texts {
		list = append(list, []byte(text))
	}
	return list
}

func (r *reply) read(text []byte) {
	if piece, ok := r.lastPiece.pieceOf(text); ok {
		r.extend(r.lastPiece.index, piece)
		return
	}
	isNotable := slices.ContainsFunc(notableWords, func(word []byte) bool { return bytes.Contains(text, word) })
	switch {
	case isNotable || !r.hasBegun || r.isComplete:
		r.decode(text)
	case bytes.Contains(text, geminiCounts):
		r.unread = append(r.unread[:0], text...)
	}
}

func (r *reply) decode(text []byte) {
	var d document
	if !decodeLoosely(text, &d) {
		return
	}
	r.hasBegun = true
	r.model = cmp.Or(d.Model, d.Message.Model, d.Response.Model, d.ModelVersion, r.model)
	r.readCalls(&d)
	r.readCounts(&d)
	r.lastPiece = shapeOf(&d, text)
}

func (r *reply) readCounts(d *document) {
	stated := cmp.Or(d.Usage, d.Message.Usage, d.Response.Usage, d.UsageMetadata)
	if !stated.addTo(&r.counts) {
		return
	}
	r.hasCounts = true
	r.unread = r.unread[:0]
	r.awaitsDelta = d.Type == "message_start"
	goesOn := r.awaitsDelta || d.Type == "response.created" || d.Type == "response.in_progress" ||
		slices.ContainsFunc(d.Choices, func(c choice) bool { return c.FinishReason == "" }) ||
		slices.ContainsFunc(d.Candidates, func(c candidate) bool { return c.FinishReason == "" })
	r.isComplete = r.isComplete || !goesOn
}

func (r *reply) readCalls(d *document) {
	whole := slices.Concat(d.Content, d.Message.Content, d.Output, d.ToolCall.FunctionCalls)
	switch {
	case d.Type == "content_block_start" && d.ContentBlock.isCall():
		r.open(d.Index, d.ContentBlock)
	case d.Type == "content_block_delta":
		r.extend(d.Index, d.Delta.PartialJSON)
	case d.Type == "content_block_stop":
		r.finish(d.Index)
	case d.Type == "response.output_item.done":
		r.hasItems = true
		whole = append(whole, d.Item)
	case slices.Contains(lastEvents, d.Type) && !r.hasItems:
		whole = append(whole, d.Response.Output...)
	case d.Start.ToolUse.Name != "":
		r.open(d.BlockIndex, d.Start.ToolUse)
	case d.Delta.ToolUse.Input != "":
		r.extend(d.BlockIndex, d.Delta.ToolUse.Input)
	}
	for _, c := range d.Candidates {
		for _, part := range c.Content.Parts {
			whole = append(whole, part.FunctionCall)
		}
	}
	for _, c := range d.Choices {
		whole = append(whole, r.readChoice(c)...)
	}
	for _, b := range whole {
		if b.isCall() {
			r.onCall(b.summary())
		}
	}
}

// lastEvents end a response in OpenAI's streams.
var lastEvents = strings.Fields("response.completed response.incomplete response.failed response.done")

// readChoice returns the calls that are whole.
func (r *reply) readChoice(c choice) (whole []block) {
	for _, call := range c.Message.ToolCalls {
		whole = append(whole, call.Function)
	}
	for _, call := range c.Delta.ToolCalls {
		if call.Function.Name != "" {
			r.open(call.Index, block{Name: call.Function.Name})
		}
		r.extend(call.Index, call.Function.Arguments.text)
	}
	if c.FinishReason != "" {
		r.finishAll()
	}
	return whole
}

// An openCall is one whose arguments arrive in pieces.
type openCall struct {
	start     block
	arguments argumentReader
}

func (r *reply) open(index int, start block) {
	r.finish(index)
	if len(r.openCalls) == maxOpenCalls {
		r.finish(slices.Min(slices.Collect(maps.Keys(r.openCalls))))
	}
	if r.openCalls == nil {
		r.openCalls = map[int]*openCall{}
	}
	r.openCalls[index] = &openCall{start: start}
}

func (r *reply) extend(index int, piece string) {
	if call := r.openCalls[index]; call != nil {
		call.arguments.add(piece)
	}
}

func (r *reply) finish(index int) {
	call := r.openCalls[index]
	if call == nil {
		return
	}
	delete(r.openCalls, index)
	summary := call.start.summary()
	summary.take(call.arguments.text())
	r.onCall(summary)
}

func (r *reply) finishAll() {
	for _, index := range slices.Sorted(maps.Keys(r.openCalls)) {
		r.finish(index)
	}
}

// end takes whether all of the reply has been read.
func (r *reply) end(isWhole bool) {
	if len(r.unread) > 0 {
		r.decode(r.unread)
	}
	r.finishAll()
	r.isComplete = r.isComplete || isWhole && r.hasCounts && !r.awaitsDelta
}
