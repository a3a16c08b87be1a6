package meter

import (
	"bytes"
	"encoding/json/jsontext"
)

// A pieceEvent is the shape of an event that only adds a piece to a call's arguments. A call may take thousands, which
// differ in nothing but the piece, so only the first needs to be decoded.
type pieceEvent struct {
	before, after []byte
	index         int // of the call
}

// pieceField names the field that has the piece, if that is all that the document has to tell.
func (d *document) pieceField() (name string, index int) {
	if d.Type == "content_block_delta" && d.Delta.PartialJSON != "" {
		return `"partial_json":`, d.Index
	}
	if len(d.Choices) == 1 && d.Choices[0].FinishReason == "" && len(d.Choices[0].Delta.ToolCalls) == 1 {
		if call := d.Choices[0].Delta.ToolCalls[0]; call.Function.Name == "" {
			return `"arguments":`, call.Index
		}
	}
	return "", 0
}

// shapeOf returns nil for any other kind of event.
func shapeOf(d *document, text []byte) *pieceEvent {
	name, index := d.pieceField()
	if name == "" || len(text) > keptBuffer || bytes.Count(text, []byte(name)) != 1 {
		return nil
	}
	start := bytes.Index(text, []byte(name)) + len(name)
	value, err := jsontext.NewDecoder(bytes.NewBuffer(text[start:])).ReadValue()
	if err != nil {
		return nil
	}
	kept := bytes.Clone(text)
	return &pieceEvent{before: kept[:start], after: kept[start+len(value):], index: index}
}

// pieceOf reports whether text has this shape.
func (p *pieceEvent) pieceOf(text []byte) (piece string, ok bool) {
	if p == nil {
		return "", false
	}
	rest, hasStart := bytes.CutPrefix(text, p.before)
	quoted, hasEnd := bytes.CutSuffix(rest, p.after)
	if !hasStart || !hasEnd {
		return "", false
	}
	unquoted, err := jsontext.AppendUnquote(nil, quoted)
	return string(unquoted), err == nil
}
