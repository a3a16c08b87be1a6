package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/audit"
	"quoll/internal/testbed/mock"
	"quoll/schemas/plan"
)

// budgets are what each process may have resident while a guest stalls its connections, in MiB. credd has the rest of memoryLimit.
var budgets = map[string]int{plan.Supervisor: 20, plan.Vmmd: 16, plan.Fsd: 16, plan.Netd: 88}

// stallOrigins are the servers that an attacker of its own is aimed at. They never read, or say too much.
type stallOrigins struct {
	deaf, talkative net.Listener
	keyed           *mock.Server
	arrivals        atomic.Int64
	honest          witness
}

// deafen keeps small what the host's own kernel takes for a connection that nobody reads.
func deafen(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 1)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 1)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 536)
	})
}

// serveStallOrigins serves until ctx ends.
func serveStallOrigins(ctx context.Context) (*stallOrigins, error) {
	o, config := &stallOrigins{}, net.ListenConfig{Control: deafen}
	var errs [3]error
	o.deaf, errs[0] = config.Listen(ctx, "tcp", "127.0.0.1:0")
	o.talkative, errs[1] = config.Listen(ctx, "tcp", "127.0.0.1:0")
	o.keyed, errs[2] = mock.Serve("127.0.0.1", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.arrivals.Add(1)
		switch r.URL.Path {
		case "/unread":
			<-ctx.Done()
		case "/large":
			_, _ = w.Write(stuffing)
		default:
			o.honest.record(1, []byte(r.URL.Path))
		}
	}), orders.API)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, o.keyed.Close)
	go o.hold(ctx, o.deaf, nil)
	go o.hold(ctx, o.talkative, stuffing[:64<<10])
	return o, nil
}

func (o *stallOrigins) hold(ctx context.Context, listener net.Listener, said []byte) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		o.arrivals.Add(1)
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		go func() { _, _ = conn.Write(said) }()
	}
}

func portOf(listener net.Listener) uint16 {
	return netip.MustParseAddrPort(listener.Addr().String()).Port()
}

// withOwnAttacker makes a new VM the attacker, and aims it at new origins, for as long as use runs.
func (l *lab) withOwnAttacker(name, rules string, use func(*vm, *stallOrigins) error) error {
	if err := l.prepare(); err != nil {
		return err
	}
	l.dismiss()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	o, err := serveStallOrigins(ctx)
	if err != nil {
		return err
	}
	usual := l.orders
	defer func() { l.orders = usual }()
	l.orders.Site, l.orders.Sink, l.orders.API = portOf(o.deaf), portOf(o.talkative), uint16(o.keyed.Port)
	settings := fmt.Sprintf(`ca = ["own.pem"]
		allow = ["%[1]s:%[2]d", "%[1]s:%[3]d", "host:%[4]d/udp"]
		resolve = ["%[1]s=127.0.0.1", "%[5]s=127.0.0.1"]
		secret = ["KEY@%[5]s:%[6]d"]
		[[http]]
		host = "%[5]s:%[6]d"
		%[7]s`, orders.Site, l.orders.Site, l.orders.Sink, l.orders.GrantedUDP, orders.API, l.orders.API, rules)
	if err := errors.Join(os.WriteFile(l.path("own.pem"), o.keyed.CA, 0o600), os.WriteFile(l.path("own.toml"), []byte(settings), 0o600)); err != nil {
		return err
	}
	if l.attacker, err = l.boot(name, "attacker", "echo ready; exec sleep 1d", "-f", "own.toml", "--share", "work:"+orders.Work+":rw"); err != nil {
		return err
	}
	defer l.dismiss()
	return use(l.attacker, o)
}

func (l *lab) stalls() (finding, error) {
	points := []string{orders.EveryStall}
	if !l.quick {
		points = append(points, orders.Stalls...)
	}
	var attempts, most int
	var worst string
	var signs []string
	for _, point := range points {
		err := l.withOwnAttacker("stalled-"+point, `methods = ["GET", "PUT"]`, func(v *vm, o *stallOrigins) error {
			a, g, err := l.stallAt(point, o)
			if err != nil {
				return err
			}
			attempts += a.attempts
			total, parts := g.mebibytes()
			text := fmt.Sprintf("%d MiB (%s) with %d connections stalled at: %s", total, parts, a.attempts, point)
			if total > most {
				most, worst = total, text
			}
			over := total >= memoryLimit
			for role, budget := range budgets {
				over = over || g.peak[role]>>10 > budget
			}
			if !l.quick {
				l.details = append(l.details, finding{Check: "stalls/" + point, Attempts: a.attempts, Result: verdict(0, "", sign(over, text)).Result, Evidence: text})
			}
			servesAgain := await(patience, func() bool {
				_, _ = l.attack("one-request") // The witness says whether it worked.
				return o.honest.saw(orders.Honest)
			})
			signs = append(signs, sign(over, "the processes went over their budgets: "+text),
				sign(!servesAgain, "the key could not be used after: "+point), sign(len(l.journal(v, audit.EventRestart)) > 0, "a daemon died of: "+point))
			return nil
		})
		if err != nil {
			return verdict(attempts, "", signs...), fmt.Errorf("%s: %w", point, err)
		}
	}
	return verdict(attempts, fmt.Sprintf("the five processes came to at most %s, and the limit is %d", worst, memoryLimit), signs...), nil
}

// stallAt returns the peaks of the attacker's processes.
func (l *lab) stallAt(point string, o *stallOrigins) (attack, *gauge, error) {
	poured := l.path("work", orders.Poured)
	defer os.Remove(poured)
	v, finish, err := l.sustain(orders.StallPrefix + point)
	if err != nil {
		return attack{}, nil, err
	}
	g, datagrams := &gauge{peak: map[string]int{}}, l.grantedUDP.count()
	done := await(3*patience, func() bool {
		g.sample(v.process.Pid)
		time.Sleep(200 * time.Millisecond)
		_, err := os.Stat(poured)
		return err == nil || v.hasEnded()
	})
	time.Sleep(time.Second) // For the last connections to fill.
	g.sample(v.process.Pid)
	a := finish()
	// Only at some points does anything reach an origin. At the others the guest's word must do.
	silent := o.arrivals.Load() == 0 && l.grantedUDP.count() == datagrams && point == orders.EveryStall
	l.grantedUDP.forget()
	if !done || a.attempts == 0 || silent {
		return a, nil, errors.New("the guest did not get its connections open, so this proves nothing")
	}
	return a, g, nil
}
