package broker

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quoll/internal/ipc/link"
)

// socketpair returns two connected local sockets.
func socketpair(b *testing.B) (ends [2]net.Conn) {
	first, second, err := link.Socketpair(syscall.SOCK_STREAM)
	require.NoError(b, err)
	for i, fd := range []int{first, second} {
		file := link.Socket(fd, "relay")
		ends[i], err = net.FileConn(file)
		require.NoError(b, err)
		require.NoError(b, file.Close())
		b.Cleanup(func() { _ = ends[i].Close() })
	}
	return ends
}

// join copies each way until the connections close. It hides what they are, so that the bytes pass through the
// process, as they do in netd.
func join(a, b net.Conn) {
	pass := func(to io.Writer, from io.Reader) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 64<<10))
	}
	go pass(a, b)
	go pass(b, a)
}

// throughBareRelay returns a client whose bytes are decrypted, encrypted and passed over sockets as often as credd's
// are. Nothing reads the HTTP, frames the bytes or scrubs them, so this is the least that interception can cost.
func throughBareRelay(b *testing.B, r *rig, protocol string, dialOrigin dialFunc) *http.Client {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		origin, err := dialOrigin(ctx, network, address)
		if err != nil {
			return nil, err
		}
		toGuest, toNetd := socketpair(b), socketpair(b)
		join(origin, toNetd[0])
		trusting := &tls.Config{ServerName: "api.test", RootCAs: r.origins.pool, NextProtos: []string{protocol}}
		join(tls.Client(toNetd[1], trusting), tls.Server(toGuest[0], r.own.serving(protocol)))
		return toGuest[1], nil
	}
	return &http.Client{Transport: &http.Transport{
		DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: r.own.pool}, ForceAttemptHTTP2: true,
	}}
}
