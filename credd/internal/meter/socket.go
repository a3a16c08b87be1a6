package meter

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"
)

const (
	// DrainTimeout bounds how long a reply is read after the guest has left it.
	DrainTimeout = 15 * time.Minute

	// silenceTimeout is for a WebSocket's message that has had no answer at all, since not every one is a request.
	silenceTimeout = 30 * time.Second
)

var errLeft = errors.New("the guest has left a reply whose counts are still to come")

// A socket is a WebSocket to a model, on which requests and replies take turns.
type socket struct {
	origin  io.ReadWriteCloser
	account *Account
	host    string

	// readMu is held to read the origin, and guards what follows.
	readMu     sync.Mutex
	fromOrigin frameReader
	documents  scanner

	fromGuest frameReader

	mu sync.Mutex
	// charge is that of the request in progress, or nil.
	charge      *Charge
	hasAnswered bool

	closeOnce sync.Once
}

// WebSocket returns a connection that passes every byte as it is, and counts each response. Past the budget it ends
// at the guest's next request, and the guest is told why when it connects again.
func (a *Account) WebSocket(origin io.ReadWriteCloser, host string) io.ReadWriteCloser {
	s := &socket{origin: origin, account: a, host: host}
	s.documents.onDocument = s.readDocument
	s.fromOrigin.onData = func(data []byte) { _, _ = s.documents.Write(data) } // It never fails.
	s.fromOrigin.onFrame = func(opcode byte, _ uint64) error {
		if opcode == textFrame || opcode == binaryFrame {
			s.documents.reset()
		}
		return nil
	}
	s.fromGuest.onData = func([]byte) {}
	s.fromGuest.onFrame = s.admitFrame
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	n, err := s.origin.Read(p)
	_ = s.fromOrigin.take(p[:n]) // Its callback never fails.
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if err := s.fromGuest.take(p); err != nil {
		return 0, err
	}
	return s.origin.Write(p)
}

// admitFrame is called before any of a frame's payload goes to the origin.
func (s *socket) admitFrame(opcode byte, size uint64) error {
	if opcode == closeFrame && s.mustDrain() {
		return errLeft
	}
	if opcode != textFrame && opcode != binaryFrame {
		return nil
	}
	if err := s.account.Admit(context.Background()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.openCharge(int64(min(size, maxCount)))
}

// openCharge does nothing if a request is in progress. Its caller holds s.mu.
func (s *socket) openCharge(requestBytes int64) (err error) {
	if s.charge == nil {
		s.hasAnswered = false
		s.charge, err = s.account.Open(s.host, "", requestBytes)
	}
	return err
}

// The words by which an event is known to start a response or to state its counts, or to turn a request down.
var (
	responseWords = byteStrings(`"response.created"`, `"usage":{`, `"usageMetadata"`, `"toolCall"`, `_item.done"`)
	errorWord     = []byte(`"type":"error"`)
)

func (s *socket) readDocument(text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isOfAResponse := slices.ContainsFunc(responseWords, func(word []byte) bool { return bytes.Contains(text, word) })
	if isOfAResponse {
		_ = s.openCharge(0) // A provider may answer unasked. If the ledger fails, the next request is refused.
		s.hasAnswered = true
	}
	if s.charge == nil {
		return
	}
	if !s.hasAnswered && bytes.Contains(text, errorWord) {
		s.charge.Cancel()
		s.charge = nil
		return
	}
	s.charge.Begin("text/event-stream")
	_, _ = s.charge.Write(text) // It never fails.
	if s.charge.IsCounted() {
		s.charge.Close(true)
		s.charge = nil
	}
}

func (s *socket) mustDrain() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.charge != nil && s.account.HasBudget()
}

// CloseWrite passes on the guest's half close, unless the origin would then drop a reply that is still to be counted.
func (s *socket) CloseWrite() error {
	half, canHalfClose := s.origin.(interface{ CloseWrite() error })
	if !canHalfClose || s.mustDrain() {
		return errLeft
	}
	return half.CloseWrite()
}

// Close first reads on to the counts, if there is a budget.
func (s *socket) Close() (err error) {
	s.closeOnce.Do(func() {
		if s.mustDrain() {
			s.drain()
		}
		err = s.origin.Close()
		s.settleUnknown()
	})
	return err
}

func (s *socket) drain() {
	done := s.account.Abandon()
	defer done()
	giveUp := func() { _ = s.origin.Close() } // That ends the read below.
	deadline := time.AfterFunc(DrainTimeout, giveUp)
	defer deadline.Stop()
	silence := time.AfterFunc(silenceTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.hasAnswered {
			giveUp()
		}
	})
	defer silence.Stop()
	// A read that was under way may be the one that gets the counts, and then no more bytes come.
	go func() {
		for buffer := make([]byte, 4<<10); ; {
			if _, err := s.Read(buffer); err != nil {
				s.settleUnknown()
				return
			}
		}
	}()
	for s.mustDrain() {
		time.Sleep(abandonedPollInterval)
	}
}

func (s *socket) settleUnknown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.charge != nil {
		s.charge.Close(false)
		s.charge = nil
	}
}
