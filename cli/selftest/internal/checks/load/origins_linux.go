package load

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/scenario"
	"quoll/cli/selftest/internal/witness"
	"quoll/internal/testbed/mock"
)

// slowOrigins are servers that never read, or that send more than their clients read.
type slowOrigins struct {
	// Neither of these reads. The first sends nothing, and the second sends at once.
	silentPort, sendingPort uint16
	// keyed is an HTTPS origin with a key.
	keyed *mock.Server
	// arrivals counts the connections and requests at all three.
	arrivals atomic.Int64
	// served records the paths that the keyed origin has answered normally.
	served witness.Witness
}

// startSlowOrigins serves until ctx ends.
func startSlowOrigins(ctx context.Context) (*slowOrigins, error) {
	origins := &slowOrigins{}
	var err error
	if origins.silentPort, err = origins.listenWithoutReading(ctx, nil); err != nil {
		return nil, err
	}
	if origins.sendingPort, err = origins.listenWithoutReading(ctx, witness.Filler[:64<<10]); err != nil {
		return nil, err
	}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origins.arrivals.Add(1)
		switch r.URL.Path {
		case "/unread":
			<-ctx.Done()
		case "/large":
			_, _ = w.Write(witness.Filler) // The client is not expected to take it.
		default:
			origins.served.Record([]byte(r.URL.Path))
		}
	})
	if origins.keyed, err = mock.Serve("127.0.0.1", handler, scenario.API); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, origins.keyed.Close)
	return origins, nil
}

// listenWithoutReading sends a greeting on each connection to a new port, and holds it open until ctx ends.
func (o *slowOrigins) listenWithoutReading(ctx context.Context, greeting []byte) (uint16, error) {
	config := net.ListenConfig{Control: shrinkBuffers}
	listener, err := config.Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			o.arrivals.Add(1)
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			go func() { _, _ = conn.Write(greeting) }() // The client is not expected to take it.
		}
	}()
	return witness.PortOf(listener.Addr()), nil
}

// shrinkBuffers limits what the host's own kernel holds for a connection that nobody reads. No result depends on it, so
// its errors are ignored.
func shrinkBuffers(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 1)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 1)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 536)
	})
}

// withFreshAttacker boots a new attacker that is aimed at new slow origins, for as long as use runs. httpRule is a line
// of TOML for the keyed origin's HTTP rule.
func withFreshAttacker(lab *harness.Lab, name, httpRule string, use func(*harness.VM, *slowOrigins) error) error {
	if err := lab.Prepare(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	origins, err := startSlowOrigins(ctx)
	if err != nil {
		return err
	}
	usualTargets := lab.Targets
	defer func() { lab.Targets = usualTargets }()
	lab.Targets.Site = origins.silentPort
	lab.Targets.Sink = origins.sendingPort
	lab.Targets.API = uint16(origins.keyed.Port)

	err = lab.WriteFiles(0o600, map[string]string{
		"own.pem":  string(origins.keyed.CA),
		"own.toml": settingsFor(lab.Targets) + httpRule,
	})
	if err != nil {
		return err
	}
	vm, err := lab.BootAttacker(name, "-f", "own.toml", "--share", "work:"+scenario.Work+":rw")
	if err != nil {
		return err
	}
	defer lab.EndAttacker()
	return use(vm, origins)
}

// settingsFor returns a settings file that grants the targets, and ends inside the keyed origin's HTTP rule.
func settingsFor(targets scenario.Targets) string {
	return fmt.Sprintf(`ca = ["own.pem"]
		allow = ["%[1]s:%[2]d", "%[1]s:%[3]d", "host:%[4]d/udp"]
		resolve = ["%[1]s=127.0.0.1", "%[5]s=127.0.0.1"]
		secret = ["KEY@%[5]s:%[6]d"]
		[[http]]
		host = "%[5]s:%[6]d"
		`, scenario.Site, targets.Site, targets.Sink, targets.GrantedUDP, scenario.API, targets.API)
}
