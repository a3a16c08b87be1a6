package link

import (
	"fmt"
	"io"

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
)

// Serve offers one capability on a stream, to a caller that may have been taken over.
func Serve(stream io.ReadWriteCloser, offered capnp.Client) *rpc.Conn {
	codec := &servingCodec{streamCodec: newStreamCodec(stream, maxCallSize), open: map[uint32]bool{}}
	codec.unanswered = make(chan struct{}, MaxCalls)
	return rpc.NewConn(transport.New(codec), &rpc.Options{BootstrapClient: offered})
}

// Connect is the calling side of Serve.
func Connect(stream io.ReadWriteCloser) *rpc.Conn {
	return rpc.NewConn(transport.New(newStreamCodec(stream, maxResultSize)), nil)
}

type streamCodec struct {
	*capnp.Decoder
	*capnp.Encoder
	io.Closer
}

func newStreamCodec(stream io.ReadWriteCloser, limit uint64) streamCodec {
	decoder := capnp.NewDecoder(stream)
	decoder.MaxMessageSize = limit
	return streamCodec{decoder, capnp.NewEncoder(stream), stream}
}

// servingCodec lets only plain calls through to the RPC layer. Promises, pipelining and
// capabilities from the caller are where that layer can be crashed, and we use none of them.
type servingCodec struct {
	streamCodec
	open       map[uint32]bool // questions that the caller has not finished
	unanswered chan struct{}   // a token for each question whose answer is not yet written
}

func (c *servingCodec) Encode(message *capnp.Message) error {
	if root, err := rpcschema.ReadRootMessage(message); err == nil && root.Which() == rpcschema.Message_Which_return {
		defer func() {
			select {
			case <-c.unanswered:
			default:
			}
		}()
	}
	return c.streamCodec.Encode(message)
}

func (c *servingCodec) Decode() (*capnp.Message, error) {
	message, err := c.streamCodec.Decode()
	if err != nil {
		return nil, err
	}
	message.TraverseLimit = 16 * maxCallSize
	root, err := rpcschema.ReadRootMessage(message)
	if err != nil || !c.admit(root) {
		return nil, fmt.Errorf("%w: not a plain call, or more than %d in flight", ErrMalformed, MaxCalls)
	}
	return message, nil
}

func (c *servingCodec) admit(root rpcschema.Message) bool {
	switch root.Which() {
	case rpcschema.Message_Which_bootstrap:
		bootstrap, err := root.Bootstrap()
		return err == nil && c.ask(bootstrap.QuestionId())
	case rpcschema.Message_Which_call:
		call, err := root.Call()
		return err == nil && plain(call) && c.ask(call.QuestionId())
	case rpcschema.Message_Which_finish:
		finish, err := root.Finish()
		if err != nil || !c.open[finish.QuestionId()] {
			return false
		}
		delete(c.open, finish.QuestionId())
		return true
	case rpcschema.Message_Which_release, rpcschema.Message_Which_abort:
		return true
	default:
		return false
	}
}

func (c *servingCodec) ask(question uint32) bool {
	c.open[question] = true
	select {
	case c.unanswered <- struct{}{}:
		return len(c.open) <= MaxCalls
	default:
		return false
	}
}

func plain(call rpcschema.Call) bool {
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
