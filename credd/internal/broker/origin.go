package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"quoll/credd/internal/memory"
	"quoll/credd/internal/rules"
	"quoll/internal/audit"
)

const (
	// flushDelay lets the head and the body of a short answer go together. Events, and whatever else has
	// no length, are passed on at once in any case.
	flushDelay = time.Millisecond

	// lingerTimeout is how long an origin may be silent once a guest has sent its last request and its end of stream.
	lingerTimeout = 30 * time.Second
)

// An origin is one HOST:PORT that is intercepted, as one connection of the guest's reaches it. It is a net.Addr.
type origin struct {
	*Broker
	address string
	guest   *memory.Conn
}

func (o *origin) Network() string { return "tcp" }
func (o *origin) String() string  { return o.address }

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer o.guest.Serve()()
	e := newExchange(o)
	ctx, cancel := e.lifetime(r)
	defer cancel()
	stop := context.AfterFunc(o.guest.Closed(), cancel)
	defer stop()
	r = r.WithContext(ctx)
	if r.Host == "" && !r.ProtoAtLeast(1, 1) {
		r.Host = strings.TrimSuffix(o.address, ":443")
	}
	if refusal := o.admit(r, e.keys); refusal != nil {
		o.recordRefusal(r, refusal)
		o.refuse(w, r, refusal)
		return
	}
	e.event = audit.Event{Target: o.address, Method: r.Method, Path: r.URL.Path}

	// After a switch to HTTP/2, which TLS has no need of, requests would pass unjudged.
	if upgrade := strings.ToLower(strings.Join(r.Header.Values("Upgrade"), ",")); strings.Contains(upgrade, "h2") || strings.Contains(upgrade, "http/") {
		r.Header.Del("Upgrade")
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
	done, err := e.awaitTurn(r.Context())
	if err != nil {
		e.fail(w, r, err)
		return
	}
	defer done()
	proxy := httputil.ReverseProxy{Rewrite: e.rewrite, Transport: e, ErrorHandler: e.fail, FlushInterval: flushDelay, ErrorLog: errorLog, BufferPool: buffersFor(e.active)}
	proxy.ModifyResponse = func(*http.Response) error {
		w.Header()["Content-Type"], w.Header()["Date"] = nil, nil // If the origin sends none, make up none.
		return nil
	}
	proxy.ServeHTTP(w, r)
}

// lifetime returns the context of a request. The server takes a guest's end of stream to mean that it has gone.
// But a client that has said that this request is its last may close its side at once, and then read.
func (e *exchange) lifetime(r *http.Request) (context.Context, context.CancelFunc) {
	if !r.Close {
		return context.WithCancel(r.Context())
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	stop := context.AfterFunc(r.Context(), func() {
		defer cancel()
		for {
			select {
			case <-time.After(lingerTimeout):
				if !e.progressed.Swap(false) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

func (e *exchange) awaitTurn(ctx context.Context) (done func(), _ error) {
	select {
	case e.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	active, release, err := e.budget.Admit(ctx)
	if err != nil {
		<-e.turns
		return nil, err
	}
	e.active = active
	return func() {
		release()
		<-e.turns
	}, nil
}

func (o *origin) recordRefusal(r *http.Request, refusal *rules.Refusal) {
	if refusal.Status == 0 {
		o.record(audit.Event{Kind: audit.EventDeny, Target: o.address, Method: r.Method, Path: r.URL.Path, Reason: refusal.Reason})
	}
}

func (o *origin) refuse(w http.ResponseWriter, r *http.Request, refusal *rules.Refusal) {
	if refusal.RetryAfter > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(math.Ceil(refusal.RetryAfter.Seconds())))
	}
	http.Error(w, fmt.Sprintf("quoll: refused %s %s%s: %s", r.Method, o.address, r.URL.EscapedPath(), refusal.Reason), cmp.Or(refusal.Status, http.StatusForbidden))
}
