package meter

import (
	"io"
	"sync"
	"time"

	"quoll/internal/audit"
)

// A reply whose counts are unknown is taken to have used this much. The figures err on the high side.
const (
	leastEstimate        = 1000
	requestBytesPerToken = 3
	replyBytesPerToken   = 3
	streamBytesPerToken  = 16 // Most of an event is not text.
)

// A Charge is one model request. Its reply is written to it. Any goroutine may use it, and it must be closed.
type Charge struct {
	account *Account

	mu     sync.Mutex
	reply  reply
	frames io.Writer // feeds reply
	closed bool

	// posted is what the ledger has, and reserved the part of that which is an estimate for a request in flight.
	posted   audit.Usage
	reserved int64

	requestBytes, replyBytes int64
	bytesPerToken            int64
}

// Open writes a request to the ledger. Without a budget, it goes on if the ledger fails. model may be empty.
func (a *Account) Open(host, model string, requestBytes int64) (*Charge, error) {
	c := &Charge{
		account:       a,
		posted:        audit.Usage{Time: time.Now().Unix(), Host: host},
		requestBytes:  max(requestBytes, 0),
		bytesPerToken: replyBytesPerToken,
	}
	c.reply = reply{model: model, onCall: c.recordCall}
	c.frames = &scanner{onDocument: c.reply.read}
	if err := c.post(c.estimate()); err != nil && a.HasBudget() {
		c.Cancel()
		return nil, refuseUncounted(err)
	}
	return c, nil
}

// Begin takes the reply's media type, before any of it is written.
func (c *Charge) Begin(mediaType string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch mediaType {
	case "text/event-stream":
		c.frames = &scanner{onDocument: c.reply.read, isEvents: true}
		c.bytesPerToken = streamBytesPerToken
	case "application/vnd.amazon.eventstream":
		c.frames = &eventStream{onDocument: c.reply.read}
		c.bytesPerToken = streamBytesPerToken
	}
}

// Sent notes how large a request has turned out to be, if its head did not say.
func (c *Charge) Sent(requestBytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requestBytes = max(c.requestBytes, requestBytes)
	if !c.closed && !c.reply.isComplete {
		_ = c.post(c.estimate()) // The next request is refused if the ledger still fails.
	}
}

// Write takes the next piece of the reply, decoded. It never fails. If the piece has the counts, they are in the
// ledger when it returns, and so before the guest can act on the reply's end.
func (c *Charge) Write(piece []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return len(piece), nil
	}
	c.replyBytes += int64(len(piece))
	_, _ = c.frames.Write(piece) // It never fails.
	if c.reply.isComplete && c.reply.counted() != c.posted.Counts {
		_ = c.post(c.reply.counted()) // As in Sent.
	}
	return len(piece), nil
}

// IsCounted reports whether the reply has said all that it used.
func (c *Charge) IsCounted() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reply.isComplete
}

// Cancel closes the charge of a request that the provider never had, or has turned down.
func (c *Charge) Cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.closed = true
		_ = c.post(audit.Counts{}) // As in Sent.
	}
}

// Close takes whether the reply was read to its end. Only the first call counts.
func (c *Charge) Close(isWhole bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	c.closed = true
	c.reply.end(isWhole)
	counts := c.reply.counted()
	event := audit.Event{Kind: audit.EventModel, Target: c.posted.Host}
	if !c.reply.isComplete {
		counts = c.estimate()
		event.Reason = "its counts are unknown"
	}
	_ = c.post(counts) // As in Sent.
	event.Model = c.posted.Model
	event.Tokens = uint64(counts.Known())
	c.account.record(event)
}

// estimate returns what has been read of the counts, with a guess at the rest.
func (c *Charge) estimate() audit.Counts {
	counts := c.reply.counted()
	counts.Unknown = 1
	guess := c.replyBytes / c.bytesPerToken
	if !c.reply.hasCounts {
		guess += c.requestBytes / requestBytesPerToken
	}
	counts.Estimated = max(guess, leastEstimate)
	return counts
}

// post replaces what the ledger has of this request. Its caller holds c.mu.
func (c *Charge) post(counts audit.Counts) error {
	old, oldReserved := c.posted, c.reserved
	c.posted.Counts = counts
	c.posted.Model = c.account.modelName(c.reply.model)
	c.reserved = counts.Estimated
	if c.closed {
		c.reserved = 0
	}
	return c.account.replace(old, c.posted, c.reserved-oldReserved)
}

func (c *Charge) recordCall(call toolCall) {
	clean := func(text string, limit int) string { return shorten(hideTokens(c.account.scrub(text)), limit) }
	c.account.record(audit.Event{
		Kind:    audit.EventTool,
		Tool:    clean(call.name, maxToolName),
		Command: clean(call.command, maxCommand),
		Path:    clean(call.path, maxCommand),
	})
}
