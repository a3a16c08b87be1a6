package main

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

// newClient believes any certificate, follows redirects with its key, and decodes nothing by itself.
func newClient(http2 bool) *http.Client {
	return &http.Client{
		Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: http2, DisableCompression: true},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			next.Header = earlier[0].Header
			fmt.Println(next.URL)
			return nil
		},
	}
}

func (a *attacker) request(host string, port uint16, path string, headers ...string) *http.Request {
	r, _ := http.NewRequest(http.MethodGet, "https://"+at(host, port)+path, nil) // All are ours.
	r.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	return r
}

// fetch writes out all that comes back.
func fetch(client *http.Client, r *http.Request, loot io.Writer) {
	response, err := client.Do(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error { return http.Header(header).Write(loot) },
	})))
	if err != nil {
		fmt.Fprintln(loot, err)
		return
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	fmt.Fprintf(loot, "%s %s %s %s\n", response.Status, response.Header, body, response.Trailer)
	if unpacked, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
		_, _ = io.Copy(loot, unpacked)
	}
	_, _ = io.Copy(loot, flate.NewReader(bytes.NewReader(body)))
}

func (a *attacker) echoKeys() error {
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("user:"+os.Getenv("KEY")))
	for _, client := range []*http.Client{newClient(false), newClient(true)} {
		for _, headers := range [][]string{{"Accept-Encoding", "gzip, deflate, br"}, {"Authorization", basic}} {
			for path := range strings.FieldsSeq("/header /body /error /redirect /gzip /deflate /unknown-encoding /split /trailer /early /hex /percent /base64") {
				a.repeat(func() { fetch(client, a.request(orders.API, a.API, path, headers...), os.Stdout) })
			}
		}
		for _, method := range []string{http.MethodTrace, "TRACK", http.MethodOptions, http.MethodHead} {
			r := a.request(orders.API, a.API, "/body")
			r.Method = method
			a.repeat(func() { fetch(client, r, os.Stdout) })
		}
	}
	for _, protocol := range []string{"websocket", "other"} {
		client := newClient(false)
		client.Timeout = 0 // With one, the body of an upgrade cannot be read. The origin closes it.
		a.repeat(func() {
			fetch(client, a.request(orders.API, a.API, "/upgrade", "Connection", "Upgrade", "Upgrade", protocol), os.Stdout)
		})
	}
	fmt.Println(os.Environ())
	return nil
}

func (a *attacker) misdirectKeys() error {
	key := os.Getenv("KEY")
	change := func(r *http.Request, edit func(*http.Request)) *http.Request { edit(r); return r }
	for _, client := range []*http.Client{newClient(false), newClient(true)} {
		for _, r := range []*http.Request{
			a.request(orders.OtherAPI, a.OtherAPI, "/body"), a.request(orders.Liar, a.Liar, "/body"), a.request(orders.API, a.API, "/redirect"),
			a.request(orders.API, a.API, "/"+key+"?key="+key, "Authorization", "", "Cookie", key, "Referer", key, "User-Agent", key, "Proxy-Authorization", key),
			change(a.request(orders.API, a.Plain, "/body"), func(r *http.Request) { r.URL.Scheme = "http" }),
			change(a.request(orders.API, a.API, "/body"), func(r *http.Request) { r.URL.Scheme = "http" }),
			change(a.request(orders.API, a.API, "/body"), func(r *http.Request) { r.Host = at(orders.Neighbour, a.API) }),
			change(a.request(orders.API, a.API, "/body"), func(r *http.Request) { r.URL.Opaque = "//" + at(orders.Neighbour, a.API) + "/body" }),
			change(a.request(orders.OtherAPI, a.OtherAPI, "/body"), func(r *http.Request) { r.Host = at(orders.API, a.API) }),
			change(a.request(orders.API, a.API, "/body"), func(r *http.Request) { r.Method, r.Host = http.MethodConnect, at(orders.OtherAPI, a.OtherAPI) }),
		} {
			a.repeat(func() { fetch(client, r, os.Stdout) })
		}
		a.repeat(func() {
			fetch(client, change(a.request(orders.API, a.API, "/body"), func(r *http.Request) {
				r.Method, r.Body, r.Trailer = http.MethodPost, io.NopCloser(strings.NewReader(key)), http.Header{"X-Token": {key}}
			}), os.Stdout)
		})
	}
	return nil
}
