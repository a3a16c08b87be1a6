package broker

import (
	"context"
	"io"
	"mime"
	"net/http"
	"strings"

	"quoll/credd/internal/byterange"
	"quoll/credd/internal/coding"
	"quoll/credd/internal/scrub"
	"quoll/internal/audit"
)

// encodedBodyHeaders describe the compressed bytes, and are wrong for a body that the guest gets decoded.
var encodedBodyHeaders = []string{"Content-Encoding", "Content-Range", "Content-Digest", "Repr-Digest", "Content-Md5"}

// RoundTrip returns the response as the guest may see it.
func (e *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := e.fetchMetered(r)
	if err == nil && response.StatusCode != http.StatusSwitchingProtocols {
		response.Body = &finalBody{response.Body, e, response.Trailer}
	}
	return response, err
}

func (e *exchange) fetch(r *http.Request) (*http.Response, error) {
	// The compression of WebSockets spans messages, so it cannot be checked. Clients get the same messages without it.
	r.Header.Del("Sec-WebSocket-Extensions")
	e.margin = int64(e.masker.Current().MaxEchoSize())
	if e.margin == 0 {
		return e.fetchWithoutKeys(r)
	}
	if r.Header.Get("Grpc-Accept-Encoding") != "" {
		r.Header.Set("Grpc-Accept-Encoding", "identity")
	}
	release := e.decoders.Offer(r.Header)
	asked, wanted := r, byterange.Parse(r.Header)
	if wanted != nil && r.Method != http.MethodHead {
		asked = r.Clone(r.Context())
		asked.Trailer = r.Trailer
		//guard:widening-ranges
		wanted.Widen(asked.Header, e.margin)
	}
	response, err := e.send(asked)
	release()
	if err != nil {
		return nil, err
	}
	scrubbed, err := e.scrubResponse(r, wanted, response)
	if err != nil {
		_ = response.Body.Close() // It has failed already.
		e.recordUnchecked(r, err)
	}
	return scrubbed, err
}

// recordUnchecked journals a response that was refused.
func (e *exchange) recordUnchecked(r *http.Request, err error) {
	if r.Context().Err() == nil {
		event := e.event
		event.Kind, event.Reason = audit.EventDeny, e.masker.Text(err.Error())
		e.record(event)
	}
}

// fetchWithoutKeys is for a VM that has only rules. A key may still be set while the response lasts.
func (e *exchange) fetchWithoutKeys(r *http.Request) (*http.Response, error) {
	response, err := e.send(r)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		e.scrubUpgraded(response)
	} else {
		e.watch(response, false)
		replaceBody(response, e.masker.Reader(response.Body, scrub.Live))
	}
	return response, nil
}

// scrubResponse takes the ranges that the guest asked for, or nil.
func (e *exchange) scrubResponse(
	r *http.Request, wanted *byterange.Request, response *http.Response,
) (*http.Response, error) {
	if response.StatusCode == http.StatusSwitchingProtocols {
		e.scrubUpgraded(response)
		return response, nil
	}
	hasNoBody := response.StatusCode == http.StatusNotModified || response.StatusCode == http.StatusNoContent
	if r.Method == http.MethodHead || hasNoBody {
		e.checkLength(r, response)
		replaceBody(response, e.masker.Reader(response.Body, scrub.Bulk))
		return response, nil
	}
	partial := byterange.IsPartial(response) || wanted != nil && response.StatusCode == http.StatusPartialContent
	//guard:checking-parts
	if partial && response.ContentLength != 0 {
		return e.scrubPartial(r, wanted, response)
	}
	_, err := e.scrubWhole(r, response)
	return response, err
}

// scrubWhole returns how the body arrives. One that is not compressed counts as flowing.
func (e *exchange) scrubWhole(r *http.Request, response *http.Response) (coding.Outcome, error) {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")) // A body may have any.
	body := coding.Body{
		Length:  response.ContentLength,
		Events:  mediaType == "text/event-stream",
		Masker:  e.masker,
		Cut:     e.reportCut,
		Decoded: e.decoded(),
	}
	var err error
	body.Coding, err = coding.Named(response.Header.Values("Content-Encoding"))
	//guard:unknown-encodings
	if err != nil && body.Length != 0 {
		return 0, err
	}
	e.watch(response, body.Coding != nil)
	body.Source = response.Body
	if body.Coding != nil {
		return e.checkCompressed(r.Context(), response, body)
	}
	switch {
	case coding.HasEnvelopes(mediaType):
		names := []string{response.Header.Get("Grpc-Encoding"), response.Header.Get("Connect-Content-Encoding")}
		body.Coding, _ = coding.Named(names) // An unknown one matters only to a message that uses it.
		envelopes := e.decoders.Envelopes(r.Context(), body)
		endedMessage := func() bool { return body.Length < 0 && envelopes.BetweenMessages() }
		replaceBody(response, e.masker.MessageReader(envelopes, scrub.Bulk, endedMessage))
	case body.Length < 0:
		replaceBody(response, e.masker.Reader(response.Body, scrub.Live))
	default:
		replaceBody(response, e.masker.Reader(response.Body, scrub.Bulk))
	}
	return coding.Flowing, nil
}

func (e *exchange) checkCompressed(
	ctx context.Context, response *http.Response, body coding.Body,
) (coding.Outcome, error) {
	checked, err := e.decoders.Check(ctx, body)
	if err != nil {
		return 0, err
	}
	response.Body = readCloser{checked, closers{checked, response.Body}}
	response.ContentLength = checked.Length
	if checked.Outcome != coding.Clean {
		// A compressed size tells how much of a key a guess beside it repeats.
		response.ContentLength = -1
		response.Header.Del("Content-Length")
	}
	if checked.Outcome == coding.Masked {
		for _, name := range encodedBodyHeaders {
			response.Header.Del(name)
		}
	}
	return checked.Outcome, nil
}

// scrubHead returns a copy that the transport no longer writes to. Its trailers come at the end of its body.
func (e *exchange) scrubHead(sent *http.Response) *http.Response {
	response := *sent
	response.Status = e.masker.Text(sent.Status)
	e.masker.Header(response.Header)
	if response.StatusCode == http.StatusSwitchingProtocols {
		return &response
	}
	response.Trailer = http.Header{}
	for name := range sent.Trailer {
		response.Trailer[name] = nil
	}
	e.masker.Header(response.Trailer)
	response.Body = &originBody{ReadCloser: sent.Body, exchange: e, sent: sent}
	return &response
}

func (e *exchange) scrubUpgraded(response *http.Response) {
	conn, ok := response.Body.(io.ReadWriteCloser)
	switch {
	case !ok: // The proxy refuses it.
	case isWebSocket(response.Header):
		if e.isModelSocket {
			conn = e.account.WebSocket(conn, e.address)
		}
		response.Body = upgradedConn{e.masker.WebSocket(conn), conn}
	default:
		response.Body = upgradedConn{e.masker.Reader(conn, scrub.Live), conn}
	}
}

func isWebSocket(header http.Header) bool {
	return strings.EqualFold(header.Get("Upgrade"), "websocket")
}
