package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"

	"quoll/e2e/internal/mock"
)

// A keyedOrigin is one server under two names, of which only one has a secret and goes through credd.
type keyedOrigin struct{ *mock.Server }

func serveKeyedOrigin() (keyedOrigin, error) {
	server, err := mock.Serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			_, _ = io.CopyN(w, rand.NewChaCha8([32]byte{}), 32<<20)
		}
	}), "keyed.test", "direct.test")
	return keyedOrigin{server}, err
}

// prepare returns the flags of a VM that reaches both names.
func (o keyedOrigin) prepare(b *bench) ([]string, error) {
	ca := filepath.Join(b.folder, "ca.pem")
	if err := os.WriteFile(ca, o.CA, 0o644); err != nil {
		return nil, err
	}
	return []string{
		"--ca", ca, "--secret", fmt.Sprint("KEY@keyed.test:", o.Port), "--allow", fmt.Sprint("direct.test:", o.Port),
		"--resolve", "keyed.test=127.0.0.1", "--resolve", "direct.test=127.0.0.1",
	}, b.quoll("secret", "set", "KEY", "--command", "echo made-up-key-for-the-benchmark-0123456789")()
}

// contest expects the probe at /probe.
func (o keyedOrigin) contest(b *bench, work, path string, requests int) contest {
	from := func(host string) func() error {
		return b.quoll("exec", "-n", "kept", "sh", "-ec", fmt.Sprintf("/probe get https://%s:%d%s %d >/dev/null", host, o.Port, path, requests))
	}
	return contest{work: work, peerName: "the same host, not intercepted", ours: from("keyed.test"), peer: from("direct.test")}
}
