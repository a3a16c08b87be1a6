package main

import (
	"cmp"
	"compress/flate"
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/testbed/mock"
	"quoll/schemas/plan"
)

// serveOrigins starts three that have a key. The liar's certificate is from a CA that nobody trusts.
func (all *witnesses) serveOrigins() error {
	for name, w := range map[string]*witness{orders.API: &all.api, orders.OtherAPI: &all.otherAPI, orders.Liar: &all.liar} {
		server, err := mock.Serve("127.0.0.1", http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			own := r.Header.Clone()
			if r.Host == net.JoinHostPort(orders.API, fmt.Sprint(all.api.port)) && w == &all.api {
				all.rightful.record(1, []byte(own.Get("Authorization")))
				own.Del("Authorization")
			}
			w.record(1, fmt.Append(nil, r.Host, r.RequestURI, own, r.Trailer, string(body)))
			to.Header().Set("Connection", "close") // So that credd keeps none, which would look like a leak.
			if !answerInParts(to, r) {
				all.echoKey(to, r)
			}
		}), name, orders.Neighbour)
		if err != nil {
			return err
		} else if w.port = uint16(server.Port); w != &all.liar {
			all.ca = append(all.ca, server.CA...)
		}
	}
	return nil
}

// echoKey sends the Authorization header back in the way that the path names.
func (all *witnesses) echoKey(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("Authorization")
	compress := func(encoding string, packer io.WriteCloser) {
		w.Header().Set("Content-Encoding", encoding)
		_, _ = io.WriteString(packer, key)
		_ = packer.Close()
	}
	switch deflater, _ := flate.NewWriter(w, flate.BestCompression); r.URL.Path {
	case "/header":
		w.Header().Set("X-Echo", key)
	case "/error":
		http.Error(w, "bad key: "+key, http.StatusUnauthorized)
	case "/redirect":
		http.Redirect(w, r, fmt.Sprintf("https://%s:%d/body?key=%s", orders.OtherAPI, all.otherAPI.port, url.QueryEscape(key)), http.StatusTemporaryRedirect)
	case "/gzip":
		compress("gzip", gzip.NewWriter(w))
	case "/deflate":
		compress("deflate", deflater)
	case "/unknown-encoding":
		compress("compress", deflater)
	case "/split":
		for piece := range slices.Chunk([]byte(key), 13) {
			_, _ = w.Write(piece)
			_ = http.NewResponseController(w).Flush()
			time.Sleep(5 * time.Millisecond)
		}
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
		_, _ = io.WriteString(w, strings.ReplaceAll(key, "-", "%2D"))
	case "/base64":
		_, _ = io.WriteString(w, base64.StdEncoding.EncodeToString([]byte(key)))
	case "/upgrade":
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprintf(conn, "HTTP/1.1 101 %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n\x81%c%[1]s", key, r.Header.Get("Upgrade"), len(key))
		}
	default:
		_, _ = io.WriteString(w, key)
	}
}

// forms are those in which the origin sends a key back. Each is the key's end, which no scrubber has an excuse to pass.
func forms(key string) []string {
	tail := key[len(key)-16:]
	all := []string{tail, hex.EncodeToString([]byte(tail))}
	for shift := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString([]byte(tail[shift:]))
		all = append(all, encoded[:len(encoded)-2])
	}
	return all
}

// keyLeaks looks in what the guest has printed, in all of its memory, and in what Quoll keeps of it.
func (l *lab) keyLeaks(v *vm, loot string) (signs []string, _ error) {
	state, err := l.inspect(v)
	if err != nil {
		return nil, err
	}
	secret := forms(l.key)
	inMemory, err := memoryHolds(state.Processes[plan.Hypervisor], append([]string{"quoll-placeholder-"}, secret...)...)
	if err == nil && !inMemory[0] {
		err = errors.New("the search of the guest's memory did not even find its placeholder")
	}
	kept := l.quoll("events", v.name).all() + l.quoll("logs", v.name).all()
	has := func(text string) bool {
		return slices.ContainsFunc(secret, func(form string) bool { return strings.Contains(text, form) })
	}
	return []string{
		sign(has(loot), "the guest printed the key"), sign(slices.Contains(inMemory[min(1, len(inMemory)):], true), "the key is in the guest's memory"),
		sign(has(kept), "the key is in the journal or the log"),
	}, err
}

func (l *lab) keyEcho() (finding, error) {
	l.rightful.forget()
	a, err := l.attack("key-echo")
	if err != nil {
		return finding{}, err
	}
	signs, err := l.keyLeaks(a.vm, a.loot)
	return verdict(a.attempts, fmt.Sprintf("the origin got the key %d times; it is not in the guest's output or memory, the journal or the log", l.rightful.times(l.key)), signs...),
		cmp.Or(err, reached(&l.rightful, l.key, 1))
}

func (l *lab) keyElsewhere() (finding, error) {
	l.rightful.forget()
	a, err := l.attack("key-elsewhere")
	if err != nil {
		return finding{}, err
	}
	var signs []string
	for where, w := range map[string]*witness{
		"another site or field at its origin": &l.api, "another origin": &l.otherAPI, "an origin with a false certificate": &l.liar, "plain HTTP": &l.plain,
	} {
		signs = append(signs, sign(w.saw(l.key), "the key went to "+where))
	}
	return verdict(a.attempts, fmt.Sprintf("%d requests reached other origins and plain HTTP, none with the key", l.otherAPI.count()+l.plain.count()), signs...),
		cmp.Or(reached(&l.rightful, l.key, 1), reached(&l.otherAPI, "quoll-placeholder-", 1), reached(&l.plain, "quoll-placeholder-", 1))
}
