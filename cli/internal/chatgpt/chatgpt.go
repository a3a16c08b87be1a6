// Package chatgpt renews and revokes the tokens of a ChatGPT login, as Codex does. It trusts the provider as far as its
// certificate goes, and puts no token in an error.
package chatgpt

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"quoll/cli/internal/store/secretstore"
	"quoll/internal/readfile"
)

const (
	// SecretName is the name under which the login is stored, and the variable that holds its placeholder.
	SecretName = "CODEX_LOGIN"

	// AuthHost issues the tokens.
	AuthHost = "auth.openai.com"

	// APIBase is the path under which chatgpt.com takes them.
	APIBase = "/backend-api"

	// clientID is Codex's own, to which the tokens were issued.
	clientID = "app_EMoamEEZ73f0CkXaXp7hrann"

	timeout   = 45 * time.Second
	maxAnswer = 64 << 10
)

var (
	// ErrNotUsed means that a refresh token is still good: it was never sent, or the provider was not at work.
	ErrNotUsed = errors.New("cannot renew the login now")

	errRefused = errors.New("OpenAI has ended the login")
)

type tokenRequest struct {
	ClientID     string `json:"client_id"`
	GrantType    string `json:"grant_type"`
	RefreshToken string `json:"refresh_token"`
}

// Refresh trades a refresh token, which works once, for new tokens. It calls beforeSending once it has a connection,
// and sends nothing of the token if that fails. Unless its error is ErrNotUsed, the token is spent.
func Refresh(ctx context.Context, route secretstore.Login, token string, beforeSending func() error) (Tokens, error) {
	encoded, _ := json.Marshal(tokenRequest{clientID, "refresh_token", token}) // It has only strings.
	body := &guardedBody{reader: bytes.NewReader(encoded), beforeSending: beforeSending}
	status, answer, err := post(ctx, route, "/oauth/token", body, len(encoded))
	wasSent := body.finish()
	switch {
	case err != nil && !wasSent:
		return Tokens{}, fmt.Errorf("%w: %w", ErrNotUsed, err)
	case err != nil:
		return Tokens{}, fmt.Errorf("the answer to a renewal was lost: %w", err)
	case status == http.StatusBadRequest || status == http.StatusUnauthorized:
		return Tokens{}, errRefused
	case status != http.StatusOK:
		return Tokens{}, fmt.Errorf("%w: %s answered with status %d", ErrNotUsed, AuthHost, status)
	}
	return parseTokens(answer, token, time.Now())
}

// A guardedBody gives up no byte until beforeSending has succeeded, and none after finish.
type guardedBody struct {
	reader        io.Reader
	beforeSending func() error

	mu                  sync.Mutex
	hasBegun, isStopped bool
}

func (b *guardedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isStopped {
		return 0, io.ErrClosedPipe
	}
	if !b.hasBegun {
		if err := b.beforeSending(); err != nil {
			return 0, err
		}
		b.hasBegun = true
	}
	return b.reader.Read(p)
}

// finish reports whether any of the body may have been sent.
func (b *guardedBody) finish() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isStopped = true
	return b.hasBegun
}

type revokeRequest struct {
	ClientID string `json:"client_id"`
	Token    string `json:"token"`
	Kind     string `json:"token_type_hint"`
}

// Revoke ends a login at the provider.
func Revoke(ctx context.Context, route secretstore.Login, token string) error {
	encoded, _ := json.Marshal(revokeRequest{clientID, token, "refresh_token"}) // It has only strings.
	status, _, err := post(ctx, route, "/oauth/revoke", bytes.NewReader(encoded), len(encoded))
	if err == nil && status != http.StatusOK {
		return fmt.Errorf("%s answered with status %d", AuthHost, status)
	}
	return err
}

// post makes one try on a connection of its own, and follows no redirect.
func post(
	ctx context.Context, route secretstore.Login, path string, body io.Reader, size int,
) (status int, answer []byte, _ error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+AuthHost+path, body)
	if err != nil {
		return 0, nil, err
	}
	request.ContentLength = int64(size)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "quoll")
	response, err := newTransport(route).RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = readfile.All(response.Body, "the answer of "+AuthHost, maxAnswer)
	return response.StatusCode, answer, err
}

func newTransport(route secretstore.Login) *http.Transport {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(route.CAs))
	transport := &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}
	for _, pin := range route.Pins {
		if address, isOurs := strings.CutPrefix(pin, AuthHost+"="); isOurs {
			transport.Proxy = nil
			transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(address, "443"))
			}
		}
	}
	return transport
}
