package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"quoll/e2e/internal/flow"
	"quoll/internal/testbed/mock"
)

// transferServer receives or sends as many bytes as its client asks for, and times that.
type transferServer struct {
	port  int
	times chan time.Duration
}

func newTransferServer() (transferServer, error) {
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return transferServer{}, err
	}
	p := transferServer{listener.Addr().(*net.TCPAddr).Port, make(chan time.Duration, 1)}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if took, err := flow.Serve(conn); err == nil {
				p.times <- took
			}
		}
	}()
	return p, nil
}

// perGigabyte returns the server's seconds for each GB that the client moves.
func (p transferServer) perGigabyte(size int64, client job) measure {
	return func() (float64, error) {
		if err := client(); err != nil {
			return 0, err
		}
		return (<-p.times).Seconds() * 1e9 / float64(size), nil
	}
}

func (b *bench) transfers() error {
	const size = 48 << 20
	peer, err := b.peerVM()
	if err != nil {
		return err
	}
	p, err := newTransferServer()
	if err != nil {
		return err
	}
	if err := b.quoll("allow", "kept", fmt.Sprint("host:", p.port))(); err != nil {
		return err
	}
	for _, way := range []string{flow.Up, flow.Down} {
		script := func(host string) string { return fmt.Sprintf("probe pump %s:%d %s %d", host, p.port, way, size) }
		c := comparison{
			work:   "TCP " + way,
			unit:   "s/GB",
			ours:   p.perGigabyte(size, b.inGuest("/", script("host.quoll.internal"))),
			target: 1 / 1.2,
		}
		if way == flow.Down {
			c.target = 1
		}
		for _, network := range peer.networks {
			if s := (side{network[0], p.perGigabyte(size, peer.sh("/", script(network[1])))}); s.name != "passt" {
				c.beside = append(c.beside, s)
			} else {
				c.peers = append(c.peers, s)
			}
		}
		if len(c.peers) == 0 {
			c.target = 0
		}
		if err := b.compare(c); err != nil {
			return err
		}
	}
	return nil
}

// netdRestart kills netd in the middle of a transfer, and times a new fetch from then.
func (b *bench) netdRestart() error {
	sending := make(chan bool, 1)
	server, err := mock.Serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if block := make([]byte, 1<<20); r.URL.Path == "/endless" {
			_, err := w.Write(block)
			sending <- true
			for i := 0; i < 1<<10 && err == nil; i++ { // A bound, in case nobody kills netd.
				_, err = w.Write(block)
			}
		}
	}))
	if err != nil {
		return err
	}
	defer server.Close()
	url, netd := fmt.Sprint("http://host.quoll.internal:", server.Port), 0
	fetch := b.quoll("exec", "-n", "kept", "curl", "-fsS", url)
	busy := func() error {
		select {
		case <-sending:
		case <-time.After(time.Minute):
			return errors.New("the guest's transfer did not start")
		}
		netd = b.processes("kept")["netd"]
		if netd <= 1 {
			return errors.New("the VM has no netd")
		}
		return nil
	}
	if err := b.quoll("allow", "kept", fmt.Sprint("host:", server.Port))(); err != nil {
		return err
	}
	killNetd := func() error { return syscall.Kill(netd, syscall.SIGKILL) }
	startTransfer := b.inGuest("/", "curl -s "+url+"/endless >/dev/null 2>&1 &")
	return b.compare(comparison{
		work:  "a fetch just after netd is killed",
		ours:  timed(sequence(killNetd, fetch), startTransfer, busy),
		peers: []side{{"the same, undisturbed", timed(fetch)}},
	})
}
