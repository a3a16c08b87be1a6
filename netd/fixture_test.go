package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"quoll/internal/audit"
	"quoll/internal/guestnet"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/internal/ipc/nicwire"
	"quoll/netd/internal/dial"
	"quoll/netd/internal/hostsock"
	"quoll/netd/internal/names"
	"quoll/schemas/settings"
)

// testTimeout bounds every wait. No test here measures time.
const testTimeout = time.Minute

// A rig is all of netd, without the supervisor's allow-list, and a second netstack as its guest. Whatever address
// netd dials is noted, and the connection is made to the same port on loopback.
type rig struct {
	*testing.T
	network *network
	guest   *stack.Stack
	socket  *os.File
	wire    *nicwire.Wire
	credd   *mux.Session

	mu      sync.Mutex
	host    names.HostConfig
	events  []audit.Event
	dialled []netip.AddrPort
	asked   []string
}

type rigOptions struct {
	proxies     settings.Proxies
	connect     hostsock.DialFunc // instead of toLoopback
	dialTimeout time.Duration
	linkBuffer  int
	clock       tcpip.Clock
}

var loopback = netip.MustParseAddr("127.0.0.1")

func toLoopback(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	return hostsock.Dial(ctx, network, netip.AddrPortFrom(loopback, to.Port()))
}

func newRig(t *testing.T, grants ...string) *rig {
	return newRigWith(t, settings.NetPolicy{Grants: grants}, rigOptions{})
}

func newRigWith(t *testing.T, policy settings.NetPolicy, options rigOptions) *rig {
	t.Helper()
	near, far, err := link.Socketpair(nicwire.SocketType)
	require.NoError(t, err)
	for _, fd := range []int{near, far} {
		if options.linkBuffer != 0 {
			require.NoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, options.linkBuffer))
		}
	}
	ours, theirs := net.Pipe()
	r := &rig{T: t, socket: link.Socket(far, "guest"), credd: mux.New(theirs, mux.Even, 8)}
	r.wire = nicwire.New(r.socket)
	nic := link.Socket(near, "nic")
	if options.connect == nil {
		options.connect = toLoopback
	}
	if options.dialTimeout == 0 {
		options.dialTimeout = dial.DefaultTimeout
	}
	r.network, err = newNetwork(settings.Netd{Policy: policy, Proxies: options.proxies}, environment{
		nic:          nic,
		credd:        mux.New(ours, mux.Odd, 8),
		dialTimeout:  options.dialTimeout,
		clock:        options.clock,
		hostDNS:      func() (names.HostConfig, error) { return readLocked(r, &r.host), nil },
		record:       func(event audit.Event) { appendLocked(r, &r.events, event) },
		dialResolver: hostsock.Dial,
		dialOrigin: func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
			appendLocked(r, &r.dialled, to)
			return options.connect(ctx, network, to)
		},
	})
	require.NoError(t, err)
	_, err = r.network.start()
	require.NoError(t, err)
	r.startGuest()
	t.Cleanup(func() {
		for _, end := range []io.Closer{nic, r.socket, ours} {
			_ = end.Close() // The test is over.
		}
		r.guest.Close()
		r.network.device.Stack.Close()
	})
	return r
}

func readLocked[T any](r *rig, field *T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return *field
}

func appendLocked[T any](r *rig, list *[]T, item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, item)
}

func stackAddress(text string) tcpip.Address {
	return tcpip.AddrFromSlice(netip.MustParseAddr(text).AsSlice())
}

func mac(text string) tcpip.LinkAddress {
	address, _ := net.ParseMAC(text)
	return tcpip.LinkAddress(address)
}

func (r *rig) startGuest() {
	r.guest = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	// With a limit, it would ignore keep-alives that come by a fake clock.
	require.Nil(r, r.guest.SetOption(stack.TCPInvalidRateLimitOption(0)))
	device := channel.New(1<<14, header.EthernetMinimumSize+guestnet.MTU, mac(guestnet.GuestMAC))
	require.Nil(r, r.guest.CreateNIC(1, ethernet.New(device)))
	for protocol, pair := range map[tcpip.NetworkProtocolNumber][2]string{
		ipv4.ProtocolNumber: {guestnet.GuestAddress, guestnet.GatewayAddress},
		ipv6.ProtocolNumber: {guestnet.GuestAddress6, guestnet.GatewayAddress6},
	} {
		own, gateway := stackAddress(pair[0]), stackAddress(pair[1])
		address := tcpip.ProtocolAddress{Protocol: protocol, AddressWithPrefix: own.WithPrefix()}
		require.Nil(r, r.guest.AddProtocolAddress(1, address, stack.AddressProperties{}))
		_ = r.guest.AddStaticNeighbor(1, protocol, gateway, mac(guestnet.GatewayMAC)) // IPv4 has no table without ARP.
		r.guest.AddRoute(tcpip.Route{
			Destination: tcpip.AddressWithPrefix{Address: own}.Subnet(), Gateway: gateway, NIC: 1,
		})
	}
	ctx := r.Context()
	go func() {
		for packet := device.ReadContext(ctx); packet != nil; packet = device.ReadContext(ctx) {
			frame := packet.ToView()
			copy(frame.AsSlice(), mac(guestnet.GatewayMAC))
			_, _ = r.wire.Write(frame.AsSlice())
			frame.Release()
			packet.DecRef()
		}
	}()
	go func() {
		frame := make([]byte, 2*guestnet.MTU)
		for n, err := r.wire.Read(frame); err == nil; n, err = r.wire.Read(frame) {
			packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame[:n])})
			device.InjectInbound(0, packet)
			packet.DecRef()
		}
	}()
}

func (r *rig) setGrants(grants ...string) {
	policy := r.network.enforcer.Current().NetPolicy
	policy.Grants = grants
	require.NoError(r, r.network.change(settings.NetdChange{Policy: policy}))
}

// dialAddress connects from the guest.
func (r *rig) dialAddress(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	address := tcpip.FullAddress{Addr: tcpip.AddrFromSlice(to.Addr().AsSlice()), Port: to.Port()}
	protocol := ipv4.ProtocolNumber
	if to.Addr().Is6() {
		protocol = ipv6.ProtocolNumber
	}
	if network == "udp" {
		// As on Linux, and unlike in gonet, a read ends when the port is said to be unreachable.
		var queue waiter.Queue
		endpoint, _ := r.guest.NewEndpoint(udp.ProtocolNumber, protocol, &queue)
		wakeReader := func(waiter.EventMask) { go queue.Notify(waiter.ReadableEvents) }
		queue.EventRegister(new(waiter.NewFunctionEntry(waiter.EventErr, wakeReader)))
		require.Nil(r, endpoint.Connect(address))
		return gonet.NewUDPConn(&queue, endpoint), nil
	}
	return gonet.DialContextTCP(ctx, r.guest, address, protocol)
}

var nameServer = netip.AddrPortFrom(netip.MustParseAddr(guestnet.GatewayAddress), 53)

// query asks netd, from the guest.
func (r *rig) query(network, name string, kind uint16) *dns.Msg {
	r.Helper()
	conn, err := r.dialAddress(r.Context(), network, nameServer)
	require.NoError(r, err)
	defer conn.Close()
	client := dns.Client{Timeout: testTimeout}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind), &dns.Conn{Conn: conn})
	require.NoError(r, err)
	return reply
}

// resolve returns no address if the name has none.
func (r *rig) resolve(host string) netip.Addr {
	addr, err := netip.ParseAddr(host)
	if err != nil {
		for _, record := range r.query("udp", host, dns.TypeA).Answer {
			addr, _ = netip.AddrFromSlice(record.(*dns.A).A.To4())
		}
	}
	return addr
}

// dial does what a program in the guest would.
func (r *rig) dial(network, hostPort string) (net.Conn, error) {
	host, portText, _ := net.SplitHostPort(hostPort)
	port, _ := strconv.ParseUint(portText, 10, 16)
	addr := r.resolve(host)
	if !addr.IsValid() {
		return nil, names.ErrNoSuchName
	}
	ctx, cancel := context.WithTimeout(r.Context(), testTimeout)
	defer cancel()
	conn, err := r.dialAddress(ctx, network, netip.AddrPortFrom(addr, uint16(port)))
	if err != nil {
		return nil, err
	}
	r.Cleanup(func() { _ = conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(testTimeout))
}

func (r *rig) mustDial(network, hostPort string) net.Conn {
	r.Helper()
	conn, err := r.dial(network, hostPort)
	require.NoError(r, err, hostPort)
	return conn
}

func (r *rig) client() *http.Client {
	transport := &http.Transport{
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return r.dial(network, address)
		},
	}
	r.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: testTimeout}
}

// get returns the status and the body, or the error.
func get(client *http.Client, url string) string {
	response, err := client.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return strconv.Itoa(response.StatusCode) + " " + string(body)
}

func (r *rig) journalled(kind string) []audit.Event {
	events := slices.Clone(readLocked(r, &r.events))
	return slices.DeleteFunc(events, func(e audit.Event) bool { return e.Kind != kind })
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	require.Eventually(r, holds, testTimeout, 5*time.Millisecond, what)
}

// serveDNS makes a new server the host's resolver.
func (r *rig) serveDNS(answer func(question dns.Question, reply *dns.Msg)) {
	var datagrams net.PacketConn
	var streams net.Listener
	for err := io.EOF; err != nil; { // The port may be taken for UDP.
		streams = listen(r.T)
		datagrams, err = net.ListenPacket("udp", streams.Addr().String())
	}
	r.Cleanup(func() { _ = datagrams.Close() })
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		appendLocked(r, &r.asked, query.Question[0].Name)
		reply := new(dns.Msg).SetReply(query)
		answer(query.Question[0], reply)
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply)
	})
	for _, server := range []*dns.Server{
		{PacketConn: datagrams, Handler: handler}, {Listener: streams, Handler: handler},
	} {
		go func() { _ = server.ActivateAndServe() }()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.host.Servers = []netip.AddrPort{netip.MustParseAddrPort(streams.Addr().String())}
}

// zone answers from records in the form of a zone file.
func zone(lines ...string) func(dns.Question, *dns.Msg) {
	return func(question dns.Question, reply *dns.Msg) {
		reply.Rcode = dns.RcodeNameError
		for _, line := range lines {
			if record, _ := dns.NewRR(line); record.Header().Name == question.Name {
				reply.Rcode = dns.RcodeSuccess
				if record.Header().Rrtype == question.Qtype {
					reply.Answer = append(reply.Answer, record)
				}
			}
		}
	}
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// A witness is a TCP server on loopback that counts what reaches it.
type witness struct {
	port        string // with its colon
	open, bytes atomic.Int64
}

func newWitness(t *testing.T, serve func(*net.TCPConn, io.Reader)) *witness {
	listener := listen(t)
	w := &witness{port: portOf(listener.Addr())}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			w.open.Add(1)
			go func() {
				defer w.open.Add(-1)
				defer conn.Close()
				serve(conn.(*net.TCPConn), io.TeeReader(conn, w))
			}()
		}
	}()
	return w
}

func (w *witness) Write(p []byte) (int, error) {
	w.bytes.Add(int64(len(p)))
	return len(p), nil
}

func portOf(addr net.Addr) string {
	_, port, _ := net.SplitHostPort(addr.String())
	return ":" + port
}

func echo(conn *net.TCPConn, in io.Reader) { _, _ = io.Copy(conn, in) }

// echoes reports whether text comes back.
func echoes(conn net.Conn, text string) bool {
	_, _ = io.WriteString(conn, text)
	back := make([]byte, len(text))
	_, err := io.ReadFull(conn, back)
	return err == nil && string(back) == text
}

// reaches reports whether an echo server answers there.
func (r *rig) reaches(network, hostPort string) bool {
	conn, err := r.dial(network, hostPort)
	if err != nil {
		return false
	}
	defer conn.Close()
	return echoes(conn, "ping")
}
