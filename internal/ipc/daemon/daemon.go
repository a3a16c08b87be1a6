// Package daemon is a jailed daemon's end of its link to the supervisor, which it trusts.
package daemon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"

	"capnproto.org/go/capnp/v3"

	"quoll/internal/audit"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/control"
)

// maxField keeps an event within the link's message size. The supervisor truncates further.
const maxField = 4 << 10

// A Supervisor is the daemon's parent.
type Supervisor struct {
	// Client is a control.Parent, or the extension of it for this daemon.
	Client capnp.Client

	// Gone is closed when the link is, as when the supervisor has died.
	Gone <-chan struct{}

	// earlierChanges are the changes that came with the settings.
	earlierChanges []byte

	// recordSlots keeps Record well within the link's calls in flight.
	recordSlots chan struct{}
}

// Connect attaches to the supervisor and fetches this daemon's settings.
func Connect[T any, M ~capnp.StructKind](codec link.Codec[T, M]) (*Supervisor, T, error) {
	var settings T
	conn := link.Connect(link.InheritedSocket("supervisor"))
	s := &Supervisor{
		Client:      conn.Bootstrap(context.Background()),
		Gone:        conn.Done(),
		recordSlots: make(chan struct{}, link.MaxCalls/8),
	}
	// The supervisor takes no call on a promise.
	if err := s.Client.Resolve(context.Background()); err != nil {
		return nil, settings, fmt.Errorf("reaching the supervisor: %w", err)
	}
	blob, err := s.fetchSettings()
	if err != nil {
		return nil, settings, fmt.Errorf("fetching settings: %w", err)
	}
	settings, s.earlierChanges, err = decodeFirst(codec, blob)
	return s, settings, err
}

func (s *Supervisor) fetchSettings() ([]byte, error) {
	future, release := control.Parent(s.Client).Settings(context.Background(), nil)
	defer release()
	results, err := future.Struct()
	if err != nil {
		return nil, err
	}
	blob, err := results.Blob()
	return bytes.Clone(blob), err
}

// decodeFirst reads the first of several messages that follow each other.
func decodeFirst[T any, M ~capnp.StructKind](codec link.Codec[T, M], blob []byte) (value T, rest []byte, _ error) {
	unread := bytes.NewBuffer(blob)
	value, err := codec.Receive(link.NewWire(unread, len(blob)))
	return value, unread.Bytes(), err
}

// Follow applies the changes that were made to the daemon's settings before it started, and then
// applies each new one in the background. A daemon that cannot apply one must not go on, and exits.
func Follow[T any, M ~capnp.StructKind](s *Supervisor, codec link.Codec[T, M], apply func(T) error) error {
	if err := applyEach(codec, s.earlierChanges, apply); err != nil {
		return err
	}
	go func() {
		for {
			blob, err := s.awaitChange()
			if err != nil {
				return // The supervisor has gone.
			}
			if err := applyEach(codec, blob, apply); err != nil {
				logs.Stderr.Exit(err)
			}
		}
	}()
	return nil
}

func applyEach[T any, M ~capnp.StructKind](codec link.Codec[T, M], blob []byte, apply func(T) error) error {
	for len(blob) > 0 {
		change, rest, err := decodeFirst(codec, blob)
		if err != nil {
			return err
		}
		if err := apply(change); err != nil {
			return err
		}
		blob = rest
	}
	return nil
}

func (s *Supervisor) awaitChange() ([]byte, error) {
	future, release := control.LiveParent(s.Client).AwaitChange(context.Background(), nil)
	defer release()
	results, err := future.Struct()
	if err != nil {
		return nil, err
	}
	blob, err := results.Blob()
	return bytes.Clone(blob), err
}

// Ready reports that the daemon is serving.
func (s *Supervisor) Ready() error {
	future, release := control.Parent(s.Client).Ready(context.Background(), nil)
	defer release()
	_, err := future.Struct()
	return err
}

// Record returns once the event is in the journal, so the guest cannot act on an outcome first.
func (s *Supervisor) Record(event audit.Event) {
	for _, field := range []*string{&event.Target, &event.Reason, &event.Command, &event.Method, &event.Path} {
		*field = strings.ToValidUTF8((*field)[:min(len(*field), maxField)], "\uFFFD")
	}
	s.recordSlots <- struct{}{}
	defer func() { <-s.recordSlots }()
	setEvent := func(params control.Parent_record_Params) error {
		message, err := params.NewEvent()
		if err != nil {
			return err
		}
		return audit.EventCodec.Insert(message, event)
	}
	future, release := control.Parent(s.Client).Record(context.Background(), setEvent)
	defer release()
	if _, err := future.Struct(); err != nil {
		logs.Stderr.Warn("cannot record an event", logs.Err(err))
	}
}

// UnlessClosed returns err, unless it only says that the peer of a link has gone. A daemon then
// exits with status 0, and the supervisor reports that peer's death instead.
func UnlessClosed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
