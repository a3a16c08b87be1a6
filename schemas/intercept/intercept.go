// Package intercept has the messages of intercept.capnp, which explains them.
package intercept

import (
	"capnproto.org/go/capnp/v3/schemas"

	"quoll/schemas/link"
)

func init() { RegisterSchema(schemas.DefaultRegistry) }

const (
	// MaxMessage bounds an Origin and a Dialed.
	MaxMessage = 4 << 10

	// MaxStreams bounds the connections that each of netd and credd can make the other hold.
	MaxStreams = 512
)

// The codecs of the plain structs below.
var (
	OriginCodec = link.NewCodec[Origin](OriginMsg_TypeID, NewRootOriginMsg)
	DialedCodec = link.NewCodec[Dialed](DialedMsg_TypeID, NewRootDialedMsg)
)

// Origin starts a stream.
type Origin struct {
	Address string
}

// Dialed says whether netd reached an origin.
type Dialed struct {
	Error string
}
