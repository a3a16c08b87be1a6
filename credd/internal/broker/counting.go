package broker

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"quoll/credd/internal/byterange"
	"quoll/credd/internal/meter"
	"quoll/credd/internal/rules"
)

// This file shows the meter each model request and its reply.

// classify goes by the path, at an origin that has a key or serves an agent.
func (e *exchange) classify(r *http.Request) meter.Kind {
	if len(e.secrets) == 0 && e.keys.apis[e.address] == nil {
		return meter.Free
	}
	return meter.Classify(r)
}

// fetchMetered is fetch, within the VM's budget.
func (e *exchange) fetchMetered(r *http.Request) (*http.Response, error) {
	kind := e.classify(r)
	if kind == meter.Deferred && e.account.HasBudget() {
		return nil, rules.RefuseModelRequest("this VM has a budget of tokens, and those of a batch cannot be counted")
	}
	if kind != meter.Counted {
		return e.fetch(r)
	}
	if err := e.account.Admit(r.Context()); err != nil {
		return nil, err
	}
	if r.Header.Get("Upgrade") != "" {
		if !isWebSocket(r.Header) || r.Body != nil {
			return nil, &rules.Refusal{Reason: "a model request can be upgraded only to a WebSocket"}
		}
		e.isModelSocket = true
		return e.fetch(r)
	}
	var err error
	e.charge, err = e.account.Open(e.address, meter.ModelOf(r), r.ContentLength)
	if err != nil {
		return nil, err
	}
	return e.fetchCharged(r)
}

// fetchCharged closes e.charge, or returns a response whose body does.
func (e *exchange) fetchCharged(r *http.Request) (*http.Response, error) {
	ctx, release := e.outlastGuest(r.Context())
	var body countingBody
	var wasSent atomic.Bool
	r = r.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteRequest: func(info httptrace.WroteRequestInfo) {
			wasSent.Store(info.Err == nil)
			e.charge.Sent(body.size.Load())
		},
	}))
	if r.Body != nil {
		body.ReadCloser = r.Body
		r.Body = &body
	}
	byterange.Remove(r.Header)
	if e.masker.Current().MaxEchoSize() == 0 {
		r.Header.Set("Accept-Encoding", "identity") // With no key to look for, nothing would decode the reply.
	}

	response, err := e.fetch(r)
	if err != nil {
		if !wasSent.Load() && !body.isWhole.Load() {
			e.charge.Cancel()
		}
		e.charge.Close(false)
		release()
		return nil, err
	}
	// A gateway that has timed out may have left the model at work.
	if response.StatusCode >= http.StatusMultipleChoices && response.StatusCode != http.StatusGatewayTimeout {
		e.charge.Cancel()
	}
	response.Body = &chargedBody{ReadCloser: response.Body, exchange: e, release: release}
	return response, nil
}

// outlastGuest returns the context of a model request. With a budget, that goes on when the guest has left, since the
// counts come last. release must be called at its end.
func (e *exchange) outlastGuest(guest context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(guest))
	stop := context.AfterFunc(guest, func() {
		defer cancel(context.Cause(guest))
		if !e.mustReadOn() || errors.Is(context.Cause(guest), errRevoked) {
			return
		}
		done := e.account.Abandon()
		defer done()
		select {
		case <-ctx.Done():
		case <-time.After(meter.DrainTimeout):
		}
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

//guard:reading-on-to-the-counts false
func (e *exchange) mustReadOn() bool { return e.account.HasBudget() && !e.charge.IsCounted() }

// watch shows the meter a reply that is not compressed, as that is read. It is given one that is by e.decoded.
func (e *exchange) watch(response *http.Response, isCompressed bool) {
	if e.charge == nil {
		return
	}
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")) // A body may have any.
	e.charge.Begin(mediaType)
	if !isCompressed {
		replaceBody(response, io.TeeReader(response.Body, e.charge))
	}
}

// decoded returns where the decoded bytes of a compressed reply are to be copied.
func (e *exchange) decoded() io.Writer {
	if e.charge == nil {
		return io.Discard
	}
	return e.charge
}

// A countingBody measures a request.
type countingBody struct {
	io.ReadCloser
	size    atomic.Int64
	isWhole atomic.Bool
}

func (b *countingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.size.Add(int64(n))
	if err == io.EOF {
		b.isWhole.Store(true)
	}
	return n, err
}

// A chargedBody closes its exchange's charge.
type chargedBody struct {
	io.ReadCloser
	exchange *exchange
	release  func()

	closeOnce sync.Once
}

func (b *chargedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.exchange.charge.Close(true)
	}
	return n, err
}

func (b *chargedBody) Close() (err error) {
	b.closeOnce.Do(func() {
		defer b.release()
		if b.exchange.mustReadOn() {
			b.readOn()
		}
		b.exchange.charge.Close(false)
		err = b.ReadCloser.Close()
	})
	return err
}

func (b *chargedBody) readOn() {
	deadline := time.AfterFunc(meter.DrainTimeout, b.release)
	defer deadline.Stop()
	_, _ = io.Copy(io.Discard, b) // If it fails, the counts stay unknown.
}
