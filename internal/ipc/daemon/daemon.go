// Package daemon is a jailed daemon's end of its link to the supervisor.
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

// maxField keeps an event within the link's message size. The supervisor cuts further.
const maxField = 4 << 10

// A Supervisor is the daemon's parent.
type Supervisor struct {
	// Client is a control.Parent, or the extension of it for this daemon.
	Client capnp.Client

	// Gone closes when the supervisor has.
	Gone <-chan struct{}

	changes   []byte        // those that came with the settings
	recording chan struct{} // keeps Record well within the link's calls in flight
}

// Connect attaches to the supervisor and fetches this daemon's settings.
func Connect[T any, M ~capnp.StructKind](codec link.Codec[T, M]) (_ *Supervisor, settings T, err error) {
	ctx := context.Background()
	conn := link.Connect(link.InheritedSocket("supervisor"))
	s := &Supervisor{Client: conn.Bootstrap(ctx), Gone: conn.Done(), recording: make(chan struct{}, link.MaxCalls/8)}
	// The supervisor takes no call on a promise.
	if err := s.Client.Resolve(ctx); err != nil {
		return nil, settings, fmt.Errorf("reaching the supervisor: %w", err)
	}
	future, release := control.Parent(s.Client).Settings(ctx, nil)
	defer release()
	results, err := future.Struct()
	if err != nil {
		return nil, settings, fmt.Errorf("fetching settings: %w", err)
	}
	blob, err := results.Blob()
	if err != nil {
		return nil, settings, err
	}
	settings, s.changes, err = first(codec, bytes.Clone(blob))
	return s, settings, err
}

// first reads one of several messages that follow each other.
func first[T any, M ~capnp.StructKind](codec link.Codec[T, M], blob []byte) (value T, rest []byte, err error) {
	unread := bytes.NewBuffer(blob)
	value, err = codec.Receive(link.NewWire(unread, len(blob)))
	return value, unread.Bytes(), err
}

// Follow applies the changes that were made to the daemon's settings before it started, and then
// applies each new one in the background. A daemon that cannot apply one must not go on, and exits.
func Follow[T any, M ~capnp.StructKind](s *Supervisor, codec link.Codec[T, M], apply func(T) error) error {
	applyAll := func(blob []byte) (err error) {
		for len(blob) > 0 && err == nil {
			var change T
			if change, blob, err = first(codec, blob); err == nil {
				err = apply(change)
			}
		}
		return err
	}
	if err := applyAll(s.changes); err != nil {
		return err
	}
	go func() {
		for blob, err := s.awaitChange(); err == nil; blob, err = s.awaitChange() {
			if err := applyAll(blob); err != nil {
				logs.Stderr.Exit(err)
			}
		}
	}()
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
	s.recording <- struct{}{}
	defer func() { <-s.recording }()
	future, release := control.Parent(s.Client).Record(context.Background(), func(p control.Parent_record_Params) error {
		m, err := p.NewEvent()
		if err != nil {
			return err
		}
		return audit.EventCodec.Insert(m, event)
	})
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
