package link

import (
	"io"
	"sync"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/rpc"
	"capnproto.org/go/capnp/v3/rpc/transport"
	rpcschema "capnproto.org/go/capnp/v3/std/capnp/rpc"
)

// Connect is the calling side of Serve.
func Connect(stream io.ReadWriteCloser) *rpc.Conn {
	codec := &callingCodec{streamCodec: newStreamCodec(stream, maxResultSize), open: map[uint32]bool{}}
	return rpc.NewConn(transport.New(codec), nil)
}

// callingCodec finishes every answered question before it asks another. go-capnp does so only 250 ms
// after the answer, for the sake of pipelining, which Serve refuses. In that time a fast caller can
// make the server keep more than maxKept, and would lose the link.
type callingCodec struct {
	streamCodec

	mu       sync.Mutex
	open     map[uint32]bool // the questions for which no Finish has been sent
	answered []uint32        // the questions answered since the last one was asked
}

func (c *callingCodec) Decode() (*capnp.Message, error) {
	message, err := c.streamCodec.Decode()
	if err != nil {
		return nil, err
	}
	root, err := rpcschema.ReadRootMessage(message)
	if err != nil || root.Which() != rpcschema.Message_Which_return {
		return message, err
	}
	answer, err := root.Return()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open[answer.AnswerId()] {
		c.answered = append(c.answered, answer.AnswerId())
	}
	return message, nil
}

// Encode is called by one goroutine at a time.
func (c *callingCodec) Encode(message *capnp.Message) error {
	root, err := rpcschema.ReadRootMessage(message)
	if err != nil {
		return err
	}
	switch root.Which() {
	case rpcschema.Message_Which_call:
		call, err := root.Call()
		if err != nil {
			return err
		}
		return c.ask(call.QuestionId(), message)
	case rpcschema.Message_Which_bootstrap:
		bootstrap, err := root.Bootstrap()
		if err != nil {
			return err
		}
		return c.ask(bootstrap.QuestionId(), message)
	case rpcschema.Message_Which_finish:
		finish, err := root.Finish()
		if err != nil {
			return err
		}
		if !c.markFinished(finish.QuestionId()) {
			return nil // ask has sent it already.
		}
	}
	return c.streamCodec.Encode(message)
}

// ask sends a question, after a Finish for each question that has been answered.
func (c *callingCodec) ask(question uint32, message *capnp.Message) error {
	c.mu.Lock()
	answered := c.answered
	c.answered = nil
	c.mu.Unlock()

	for _, earlier := range answered {
		if !c.markFinished(earlier) {
			continue
		}
		if err := c.sendFinish(earlier); err != nil {
			return err
		}
	}

	c.mu.Lock()
	c.open[question] = true
	c.mu.Unlock()
	return c.streamCodec.Encode(message)
}

// markFinished reports whether the question was still open.
func (c *callingCodec) markFinished(question uint32) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasOpen := c.open[question]
	delete(c.open, question)
	return wasOpen
}

func (c *callingCodec) sendFinish(question uint32) error {
	message, segment := capnp.NewSingleSegmentMessage(nil)
	defer message.Release()
	root, err := rpcschema.NewRootMessage(segment)
	if err != nil {
		return err
	}
	finish, err := root.NewFinish()
	if err != nil {
		return err
	}
	finish.SetQuestionId(question)
	finish.SetReleaseResultCaps(false) // The bootstrap's answer is the capability that later calls use.
	return c.streamCodec.Encode(message)
}
