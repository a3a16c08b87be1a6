package main

import (
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"
)

// An endless server sends without end at /endless, and says when it has started to.
type endless struct{ sending chan bool }

func (e endless) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/endless" {
		return
	}
	block := make([]byte, 1<<20)
	_, _ = w.Write(block)
	e.sending <- true
	for range 1 << 10 { // A bound, in case nobody kills netd.
		if _, err := w.Write(block); err != nil {
			return
		}
	}
}

// netdRestart kills netd in the middle of a transfer, and times a new fetch from then.
func (b *bench) netdRestart(server endless, port int) contest {
	url := fmt.Sprint("http://host.quoll.internal:", port)
	fetch := b.quoll("exec", "-n", "kept", "curl", "-fsS", url)
	var netd int
	return contest{
		work: "a fetch just after netd is killed", peerName: "the same fetch, undisturbed", peer: fetch,
		prepare: func() (err error) {
			if err := b.quoll("exec", "-n", "kept", "sh", "-c", "curl -s "+url+"/endless >/dev/null 2>&1 &")(); err != nil {
				return err
			}
			select {
			case <-server.sending:
			case <-time.After(time.Minute):
				return errors.New("the guest's transfer did not start")
			}
			netd, err = b.pid("netd")
			return err
		},
		ours: func() error { return errors.Join(syscall.Kill(netd, syscall.SIGKILL), fetch()) },
	}
}
