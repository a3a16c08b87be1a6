package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"

	"quoll/internal/testbed/mock"
)

// keys has one server under two names, of which only one has a secret and goes through credd.
func (b *bench) keys() error {
	server, err := mock.Serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			_, _ = io.CopyN(w, rand.NewChaCha8([32]byte{}), 32<<20)
		}
	}), "keyed.test", "direct.test")
	if err != nil {
		return err
	}
	defer server.Close()
	if err := os.WriteFile(b.path("ca.pem"), server.CA, 0o644); err != nil {
		return err
	}
	setUp := sequence(
		b.quoll("secret", "set", "KEY", "--command", "echo made-up-key-for-the-benchmark-0123456789"),
		b.quoll("stop", "kept"),
		b.quoll("update", "kept", "--ca", "ca.pem",
			"--secret", fmt.Sprint("KEY@keyed.test:", server.Port), "--allow", fmt.Sprint("direct.test:", server.Port),
			"--resolve", "keyed.test=127.0.0.1", "--resolve", "direct.test=127.0.0.1"),
		b.quoll("start", "kept"),
	)
	if err := setUp(); err != nil {
		return err
	}
	both := func(work, path string, requests int) comparison {
		from := func(host string) measure {
			script := fmt.Sprintf("probe get https://%s:%d%s %d >/dev/null", host, server.Port, path, requests)
			return timed(b.inGuest("/", script))
		}
		return comparison{work: work, ours: from("keyed.test"), peers: []side{{"not intercepted", from("direct.test")}}}
	}
	return b.compare(both("500 requests with a key", "/", 500), both("download 32 MiB with a key", "/large", 1))
}
