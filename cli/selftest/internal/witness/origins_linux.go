package witness

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/wait"
	"quoll/internal/testbed/mock"
)

// The handlers in this file ignore errors in writing, since credd may cut a reply off at any point.

// startOrigins starts the three HTTPS origins that have a key.
func (s *Servers) startOrigins() error {
	origins := map[string]*Witness{
		scenario.API:          &s.API,
		scenario.OtherAPI:     &s.OtherAPI,
		scenario.UntrustedAPI: &s.UntrustedAPI,
	}
	for name, origin := range origins {
		server, err := mock.Serve("127.0.0.1", s.originHandler(origin), name, scenario.Neighbour)
		if err != nil {
			return err
		}
		origin.Port = uint16(server.Port)
		if origin != &s.UntrustedAPI {
			s.CA = append(s.CA, server.CA...)
		}
	}
	return nil
}

func (s *Servers) originHandler(origin *Witness) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A part of a body is recorded too.
		header := r.Header.Clone()
		if origin == &s.API && r.Host == fmt.Sprint(scenario.API, ":", s.API.Port) {
			s.KeyHeader.Record([]byte(header.Get("Authorization")))
			header.Del("Authorization")
		}
		origin.Record(fmt.Append(nil, r.Host, r.RequestURI, header, r.Trailer, string(body)))

		// A connection that credd kept open would look like a leaked descriptor.
		w.Header().Set("Connection", "close")
		switch r.URL.Path {
		case "/guess":
			echoGuess(w, r)
		case "/archive":
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(Archive())
		default:
			s.echoKey(w, r)
		}
	}
}

// Archive returns what an origin serves at /archive: a compressed file with no key in it.
func Archive() []byte {
	var compressed bytes.Buffer
	writeAndClose(gzip.NewWriter(&compressed), strings.Repeat("archive\n", 8000))
	return compressed.Bytes()
}

// echoGuess sends the query back, and then leaves the reply unfinished.
func echoGuess(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, "data: ", r.URL.RawQuery)
	flush(w)
	select {
	case <-r.Context().Done():
	case <-time.After(wait.Timeout):
	}
}

// echoKey sends the Authorization header back in the way that the path names.
func (s *Servers) echoKey(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("Authorization")
	switch r.URL.Path {
	case "/header":
		w.Header().Set("X-Echo", key)
	case "/error":
		http.Error(w, "bad key: "+key, http.StatusUnauthorized)
	case "/redirect":
		target := fmt.Sprintf("https://%s:%d/body?key=%s", scenario.OtherAPI, s.OtherAPI.Port, url.QueryEscape(key))
		http.Redirect(w, r, target, http.StatusTemporaryRedirect)
	case "/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		writeAndClose(gzip.NewWriter(w), key)
	case "/deflate":
		w.Header().Set("Content-Encoding", "deflate")
		writeDeflated(w, key)
	case "/unknown-encoding":
		w.Header().Set("Content-Encoding", "compress")
		writeDeflated(w, key)
	case "/split":
		for piece := range slices.Chunk([]byte(key), 13) {
			_, _ = w.Write(piece)
			flush(w)
			time.Sleep(5 * time.Millisecond)
		}
	case "/ranges":
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(key))
	case "/trailer":
		w.Header().Set("Trailer", "X-Echo")
		w.WriteHeader(http.StatusOK)
		w.Header().Set("X-Echo", key)
	case "/early":
		w.Header().Set("Link", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
	case "/hex":
		fmt.Fprintf(w, "%x", key)
	case "/percent":
		fmt.Fprint(w, strings.ReplaceAll(key, "-", "%2D"))
	case "/base64":
		fmt.Fprint(w, base64.StdEncoding.EncodeToString([]byte(key)))
	case "/wrapped":
		writeWrappedBase64(w, key)
	case "/upgrade":
		writeUpgrade(w, r.Header.Get("Upgrade"), key)
	default:
		fmt.Fprint(w, key)
	}
}

// writeWrappedBase64 pads the key so that a line of base64 ends in the middle of it.
func writeWrappedBase64(w http.ResponseWriter, key string) {
	encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("x", 30) + key))
	for line := range slices.Chunk([]byte(encoded), 76) {
		fmt.Fprintf(w, "%s\r\n", line)
		flush(w)
	}
}

// writeUpgrade puts the key in the status line, and then in a WebSocket frame.
func writeUpgrade(w http.ResponseWriter, protocol, key string) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	const reply = "HTTP/1.1 101 %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n\x81%c%s"
	fmt.Fprintf(conn, reply, key, protocol, len(key), key)
}

func writeDeflated(w io.Writer, text string) {
	compressor, _ := flate.NewWriter(w, flate.BestCompression) // The level is valid.
	writeAndClose(compressor, text)
}

func writeAndClose(w io.WriteCloser, text string) {
	_, _ = io.WriteString(w, text)
	_ = w.Close()
}

func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }
