package broker

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

const (
	modelURL = api + "/v1/responses"

	firstEvent = `{"type":"response.created","response":{"model":"m"}}`
	lastEvent  = `{"type":"response.completed","response":{"usage":{"input_tokens":4000,"output_tokens":1000}}}`
	replyCost  = 5000
)

// reconfigure gives the broker its first settings, with a change.
func (r *rig) reconfigure(change func(*settings.Credd)) {
	change(&r.config)
	whole := r.config
	whole.CACertificate = nil
	require.NoError(r, r.broker.Change(settings.CreddChange{Whole: whole}))
}

func (r *rig) setBudget(tokens int64) {
	r.reconfigure(func(c *settings.Credd) { c.TokenBudget = tokens })
}

func (r *rig) askModel(client *http.Client) string {
	return r.do(client, r.request(http.MethodPost, modelURL, strings.NewReader("{}")))
}

func (r *rig) awaitCounted(want audit.Counts) {
	r.Helper()
	require.EventuallyWithT(r, func(t *assert.CollectT) { assert.Equal(t, want, r.counted()) },
		time.Minute, 5*time.Millisecond)
}

func costOf(replies int64) audit.Counts {
	return audit.Counts{Requests: replies, Input: 4000 * replies, Output: 1000 * replies}
}

// slowModel sends its counts once mayFinish is closed, unless its client has gone by then.
func slowModel(started *atomic.Int64, mayFinish <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		started.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		flush(w, "data: "+firstEvent+"\n\n")
		select {
		case <-mayFinish:
			flush(w, "data: "+lastEvent+"\n\n")
		case <-r.Context().Done():
		}
	}
}

func TestABudgetIsPassedOnlyByTheRequestsInFlight(t *testing.T) {
	const streams = 20
	var started atomic.Int64
	mayFinish := make(chan struct{})
	r := newRig(t, http2, slowModel(&started, mayFinish))
	r.setBudget(2 * replyCost)
	client := r.client(http2)
	var guests sync.WaitGroup
	for range streams {
		guests.Go(func() {
			assert.Contains(t, r.askModel(client), "200 ")
			refusal := r.askModel(client)
			for strings.HasPrefix(refusal, "200 ") { // Only one reply may have been counted so far.
				refusal = r.askModel(client)
			}
			assert.Regexp(t, `^400 .*"message":"quoll: this VM has used up its budget of 10000 tokens`, refusal)
		})
	}
	require.Eventually(t, func() bool { return started.Load() == streams }, time.Minute, time.Millisecond)
	close(mayFinish)
	guests.Wait()
	assert.LessOrEqual(t, started.Load(), int64(streams+1))
	assert.Equal(t, costOf(started.Load()), r.counted())
	assert.Contains(t, r.do(client, r.request(http.MethodPost, api+"/v1/batches", nil)), "batch cannot be counted")

	r.setBudget(100 * replyCost)
	assert.Contains(t, r.askModel(client), "200 ")
}

// leaveAfterFirstEvent also shows that the meter holds no event back.
func (r *rig) leaveAfterFirstEvent(client *http.Client) {
	response, err := client.Do(r.request(http.MethodPost, modelURL, strings.NewReader("{}")))
	require.NoError(r, err)
	line, err := bufio.NewReader(response.Body).ReadString('\n')
	require.NoError(r, err)
	require.Contains(r, line, "response.created")
	require.NoError(r, response.Body.Close())
}

func TestAStreamThatTheGuestCutsOff(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		var started atomic.Int64
		mayFinish := make(chan struct{})
		r := newRig(t, origin, slowModel(&started, mayFinish))
		client := r.client(guest)

		// With no budget the provider is told at once, so that the user pays for no more.
		r.leaveAfterFirstEvent(client)
		unknown := audit.Counts{Requests: 1, Unknown: 1, Estimated: 1000}
		require.Eventually(t, func() bool { return len(r.journal()) == 2 }, time.Minute, time.Millisecond)
		require.Equal(t, unknown, r.counted())

		r.setBudget(3 * replyCost)
		for range 4 {
			r.leaveAfterFirstEvent(client)
		}
		time.Sleep(100 * time.Millisecond) // The broker is to have seen each guest go.
		close(mayFinish)
		r.awaitCounted(unknown.Plus(costOf(4)))
		assert.Contains(t, r.askModel(client), "used up its budget")
	})
}

func TestRepliesThatAreCompressedOrTurnedDown(t *testing.T) {
	r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "" {
			http.Error(w, "overloaded", http.StatusTooManyRequests)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		packer := gzip.NewWriter(w)
		fmt.Fprint(packer, lastEvent)
		_ = packer.Close()
	})
	client := r.client(http2)
	assert.Contains(t, r.askModel(client), "Content-Encoding:[gzip]")
	assert.Contains(t, r.do(client, r.request(http.MethodPost, modelURL+"?busy", nil)), "429 ")
	assert.Contains(t, r.do(client, r.request(http.MethodPost, "https://bad.test/v1/responses", nil)), "502 ")
	assert.Equal(t, costOf(1), r.counted())
}

func TestResponsesOverAWebSocket(t *testing.T) {
	mayFinish := make(chan struct{}, 2)
	r := newRig(t, http1, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if !assert.NoError(t, err) {
			return
		}
		ctx := context.Background()
		for _, _, err := conn.Read(ctx); err == nil; _, _, err = conn.Read(ctx) {
			_ = conn.Write(ctx, websocket.MessageText, []byte(firstEvent))
			<-mayFinish
			_ = conn.Write(ctx, websocket.MessageText, []byte(lastEvent))
		}
	})
	r.setBudget(2 * replyCost)
	ctx := t.Context()
	options := &websocket.DialOptions{HTTPClient: r.client(http1), HTTPHeader: r.request("GET", api, nil).Header}
	dial := func() (*websocket.Conn, error) {
		conn, _, err := websocket.Dial(ctx, modelURL, options) //nolint:bodyclose // The library does.
		return conn, err
	}
	expect := func(conn *websocket.Conn, want string) {
		_, message, err := conn.Read(ctx)
		require.NoError(t, err)
		require.Equal(t, want, string(message))
	}
	request := []byte(`{"type":"response.create"}`)
	conn, err := dial()
	require.NoError(t, err)
	idle, err := dial()
	require.NoError(t, err)

	require.NoError(t, conn.Write(ctx, websocket.MessageText, request))
	expect(conn, firstEvent)
	mayFinish <- struct{}{}
	expect(conn, lastEvent)
	assert.Equal(t, costOf(1), r.counted())

	require.NoError(t, conn.Write(ctx, websocket.MessageText, request))
	expect(conn, firstEvent)
	_ = conn.Close(websocket.StatusNormalClosure, "before the counts")
	mayFinish <- struct{}{}
	r.awaitCounted(costOf(2))

	_ = idle.Write(ctx, websocket.MessageText, request)
	_, _, err = idle.Read(ctx)
	require.Error(t, err, "a connection that was open must take no more requests")
	_, err = dial()
	assert.ErrorContains(t, err, "400")
	assert.Equal(t, costOf(2), r.counted())
}
