package link

import (
	"fmt"

	"capnproto.org/go/capnp/v3"
	"capnproto.org/go/capnp/v3/pogs"
)

// A Codec converts between a schema's struct M and the plain Go struct T with the same fields.
// It works by reflection, so bulk data uses the generated accessors instead.
type Codec[T any, M ~capnp.StructKind] struct {
	typeID  uint64
	newRoot func(*capnp.Segment) (M, error)
}

// NewCodec takes M's generated type id and root constructor. M's schema must be registered.
func NewCodec[T any, M ~capnp.StructKind](typeID uint64, newRoot func(*capnp.Segment) (M, error)) Codec[T, M] {
	return Codec[T, M]{typeID: typeID, newRoot: newRoot}
}

// Insert copies value into m.
func (c Codec[T, M]) Insert(m M, value T) error {
	return pogs.Insert(c.typeID, capnp.Struct(m), &value)
}

// Extract reads m. Byte slices in the result share m's memory.
func (c Codec[T, M]) Extract(m M) (T, error) {
	var value T
	if err := pogs.Extract(&value, c.typeID, capnp.Struct(m)); err != nil {
		return value, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return value, nil
}

// Marshal returns value as a whole message.
func (c Codec[T, M]) Marshal(value T) ([]byte, error) {
	return Build(c.newRoot, func(m M) error { return c.Insert(m, value) })
}

// Unmarshal reads what Marshal returned.
func (c Codec[T, M]) Unmarshal(data []byte) (T, error) {
	message, err := capnp.Unmarshal(data)
	if err != nil {
		return *new(T), err
	}
	return c.extractRoot(message)
}

// Send sends value as a message.
func (c Codec[T, M]) Send(w *Wire, value T) error {
	return Send(w, c.newRoot, func(m M) error { return c.Insert(m, value) })
}

// Receive reads the next message.
func (c Codec[T, M]) Receive(w *Wire) (T, error) {
	message, err := w.Receive()
	if err != nil {
		return *new(T), err
	}
	return c.extractRoot(message)
}

func (c Codec[T, M]) extractRoot(message *capnp.Message) (T, error) {
	root, err := message.Root()
	if err != nil {
		return *new(T), fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return c.Extract(M(root.Struct()))
}
