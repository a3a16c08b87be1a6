package link

import (
	"fmt"
	"io"
	"sync"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/rpc"
	"capnproto.org/go/capnp/v3/rpc/transport"
	rpcschema "capnproto.org/go/capnp/v3/std/capnp/rpc"
)

const (
	// maxCallSize bounds what a caller can make the supervisor hold for one call.
	maxCallSize = 64 << 10

	// maxResultSize leaves room for settings with a CA bundle in them.
	maxResultSize = 16 << 20

	// MaxCalls bounds a link's calls in flight. go-capnp queues without limit, so a caller that
	// exceeds it loses the link.
	MaxCalls = 64

	// An answer is kept until the caller says that it has finished with it, which Connect does
	// before its next call. maxKept bounds their bytes, each counted as at least keptOverhead.
	maxKept      = 64 << 20
	keptOverhead = 8 << 10
)

// Serve offers one capability on a stream, to a caller that may have been taken over.
func Serve(stream io.ReadWriteCloser, offered capnp.Client) *rpc.Conn {
	codec := &servingCodec{streamCodec: newStreamCodec(stream, maxCallSize), open: map[uint32]uint64{}}
	return rpc.NewConn(transport.New(codec), &rpc.Options{BootstrapClient: offered})
}

type streamCodec struct {
	*capnp.Decoder
	*capnp.Encoder
	io.Closer
}

func newStreamCodec(stream io.ReadWriteCloser, limit uint64) streamCodec {
	decoder := capnp.NewDecoder(stream)
	decoder.MaxMessageSize = limit
	return streamCodec{Decoder: decoder, Encoder: capnp.NewEncoder(stream), Closer: stream}
}

// servingCodec lets only plain calls through to the RPC layer. Promises, pipelining and
// capabilities from the caller are where that layer can be crashed, and we use none of them.
type servingCodec struct {
	streamCodec

	mu         sync.Mutex
	open       map[uint32]uint64 // what each question that the caller has not finished costs
	kept       uint64            // their sum
	unanswered int
}

func (c *servingCodec) Encode(message *capnp.Message) error {
	root, err := rpcschema.ReadRootMessage(message)
	if err != nil {
		return err
	}
	if root.Which() == rpcschema.Message_Which_return {
		answer, err := root.Return()
		if err != nil {
			return err
		}
		size, err := message.TotalSize()
		if err != nil {
			return err
		}
		c.countAnswer(answer.AnswerId(), size)
	}
	return c.streamCodec.Encode(message)
}

// countAnswer charges the caller for an answer, unless it has finished with the question already.
func (c *servingCodec) countAnswer(question uint32, size uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unanswered--
	if c.open[question] > 0 {
		c.open[question] += size
		c.kept += size
	}
}

func (c *servingCodec) Decode() (*capnp.Message, error) {
	message, err := c.streamCodec.Decode()
	if err != nil {
		return nil, err
	}
	message.TraverseLimit = 16 * maxCallSize
	root, err := rpcschema.ReadRootMessage(message)
	if err != nil || !c.admit(root) {
		return nil, fmt.Errorf("%w: not a plain call, or too many in flight", ErrMalformed)
	}
	return message, nil
}

func (c *servingCodec) admit(root rpcschema.Message) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch root.Which() {
	case rpcschema.Message_Which_bootstrap:
		bootstrap, err := root.Bootstrap()
		return err == nil && c.admitQuestion(bootstrap.QuestionId())
	case rpcschema.Message_Which_call:
		call, err := root.Call()
		return err == nil && isPlainCall(call) && c.admitQuestion(call.QuestionId())
	case rpcschema.Message_Which_finish:
		finish, err := root.Finish()
		if err != nil || c.open[finish.QuestionId()] == 0 {
			return false
		}
		c.kept -= c.open[finish.QuestionId()]
		delete(c.open, finish.QuestionId())
		return true
	case rpcschema.Message_Which_release, rpcschema.Message_Which_abort:
		return true
	default:
		return false
	}
}

// admitQuestion counts a question, and reports whether it is new and within the limits. Its caller holds c.mu.
func (c *servingCodec) admitQuestion(question uint32) bool {
	isNew := c.open[question] == 0
	c.open[question] = keptOverhead
	c.kept += keptOverhead
	c.unanswered++
	return isNew && c.unanswered <= MaxCalls && c.kept <= maxKept
}

// isPlainCall reports whether a call is to the offered capability, has none of its own, and returns to its caller.
func isPlainCall(call rpcschema.Call) bool {
	target, err := call.Target()
	if err != nil || target.Which() != rpcschema.MessageTarget_Which_importedCap {
		return false
	}
	params, err := call.Params()
	if err != nil || call.SendResultsTo().Which() != rpcschema.Call_sendResultsTo_Which_caller {
		return false
	}
	capabilities, err := params.CapTable()
	return err == nil && capabilities.Len() == 0
}
