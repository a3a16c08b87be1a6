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

// A connection is one of the guest's, to an origin that is intercepted. It serves the requests on it.
type connection struct {
	*Broker
	address string // the origin's HOST:PORT
	guest   *memory.Conn
}

func (c *connection) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	endRequest := c.guest.BeginRequest()
	defer endRequest()
	e := newExchange(c)
	ctx, cancel := e.lifetime(r)
	defer cancel()
	stop := context.AfterFunc(c.guest.Closed(), cancel)
	defer stop()
	r = r.WithContext(ctx)
	if r.Host == "" && !r.ProtoAtLeast(1, 1) {
		r.Host = strings.TrimSuffix(c.address, ":443")
	}
	if refusal := e.admit(r); refusal != nil {
		c.recordRefusal(r, refusal)
		c.refuse(w, r, refusal)
		return
	}
	e.event = audit.Event{Target: c.address, Method: r.Method, Path: r.URL.Path}

	dropUpgradeToHTTP2(r.Header)
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
	done, err := e.awaitSlot(r.Context())
	if err != nil {
		e.fail(w, r, err)
		return
	}
	defer done()
	proxy := httputil.ReverseProxy{
		Rewrite:       e.rewrite,
		Transport:     e,
		ErrorHandler:  e.fail,
		FlushInterval: flushDelay,
		ErrorLog:      errorLog,
		BufferPool:    buffersFor(e.active),
		ModifyResponse: func(*http.Response) error {
			// If the origin sends none of these, the server must make none up.
			w.Header()["Content-Type"] = nil
			w.Header()["Date"] = nil
			return nil
		},
	}
	proxy.ServeHTTP(w, r)
}

// dropUpgradeToHTTP2 removes what TLS has no need of, and after which requests would pass unchecked.
func dropUpgradeToHTTP2(header http.Header) {
	upgrade := strings.ToLower(strings.Join(header.Values("Upgrade"), ","))
	if strings.Contains(upgrade, "h2") || strings.Contains(upgrade, "http/") {
		header.Del("Upgrade")
	}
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

// awaitSlot waits until there is room for the exchange, in number and in memory.
func (e *exchange) awaitSlot(ctx context.Context) (done func(), _ error) {
	select {
	case e.exchangeSlots <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	active, release, err := e.budget.Admit(ctx)
	if err != nil {
		<-e.exchangeSlots
		return nil, err
	}
	e.active = active
	return func() {
		release()
		<-e.exchangeSlots
	}, nil
}

// recordRefusal passes over one that only tells the client to ask in another way.
func (c *connection) recordRefusal(r *http.Request, refusal *rules.Refusal) {
	if refusal.Status != 0 {
		return
	}
	c.record(audit.Event{
		Kind:   audit.EventDeny,
		Target: c.address,
		Method: r.Method,
		Path:   r.URL.Path,
		Reason: refusal.Reason,
	})
}

func (c *connection) refuse(w http.ResponseWriter, r *http.Request, refusal *rules.Refusal) {
	if answer := refusal.Answer; answer != nil {
		w.Header().Set("Content-Type", answer.ContentType)
		w.Header().Set("X-Should-Retry", "false")
		w.WriteHeader(answer.Status)
		_, _ = w.Write(answer.Body) // The guest may have gone.
		return
	}
	if refusal.RetryAfter > 0 {
		w.Header().Set("Retry-After", fmt.Sprint(math.Ceil(refusal.RetryAfter.Seconds())))
	}
	text := fmt.Sprintf("quoll: refused %s %s%s: %s", r.Method, c.address, r.URL.EscapedPath(), refusal.Reason)
	http.Error(w, text, cmp.Or(refusal.Status, http.StatusForbidden))
}
