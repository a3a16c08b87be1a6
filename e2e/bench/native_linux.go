package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"quoll/e2e/internal/flow"
	"quoll/internal/guestnet"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/nicwire"
)

// Emulation hides what the host's processes cost. So here a netstack in this process plays the guest,
// on the wire of a real netd in its jail, whose hypervisor is stopped meanwhile.

// nativeGuest has one NIC, whose frames go to a function.
type nativeGuest struct {
	*channel.Endpoint
	stack *stack.Stack
	send  func(frame []byte)
}

func (g *nativeGuest) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, packet := range packets.AsSlice() {
		frame := packet.ToView()
		g.send(frame.AsSlice())
		frame.Release()
	}
	return packets.Len(), nil
}

func stackAddress(text string) tcpip.Address {
	return tcpip.AddrFromSlice(netip.MustParseAddr(text).AsSlice())
}

// newNativeGuest reads frames until receive fails. With no gateway, the host is on its link.
func newNativeGuest(
	own, gateway string, mtu uint32, send func([]byte), receive func([]byte) (int, error),
) *nativeGuest {
	mac, _ := net.ParseMAC(guestnet.GuestMAC)
	g := &nativeGuest{
		Endpoint: channel.New(0, header.EthernetMinimumSize+mtu, tcpip.LinkAddress(mac)),
		stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		}),
		send: send,
	}
	address := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: stackAddress(own).WithPrefix()}
	// If any of these fails, so does the first dial.
	_ = g.stack.CreateNIC(1, ethernet.New(g))
	_ = g.stack.AddProtocolAddress(1, address, stack.AddressProperties{})
	_ = g.stack.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPSACKEnabled(true)))
	route := tcpip.Route{Destination: header.IPv4EmptySubnet, NIC: 1}
	if gateway != "" {
		route.Gateway = stackAddress(gateway)
	}
	g.stack.AddRoute(route)
	go func() {
		frame := make([]byte, 1<<16)
		for n, err := receive(frame); err == nil; n, err = receive(frame) {
			packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame[:n])})
			g.InjectInbound(0, packet)
			packet.DecRef()
		}
	}()
	return g
}

// cpuSeconds is all that a process's threads have run for.
func cpuSeconds(pid int) float64 {
	var used unix.Timespec
	_ = unix.ClockGettime(^int32(pid)<<3|2, &used) // That is the id of its CPU clock.
	return time.Duration(used.Nano()).Seconds()
}

// cpu measures the seconds that a process uses for each GB that the guest moves.
func (g *nativeGuest) cpu(pid int, p transferServer, host, way string) measure {
	const size = 256 << 20
	return func() (float64, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		before := cpuSeconds(pid)
		server := tcpip.FullAddress{Addr: stackAddress(host), Port: uint16(p.port)}
		conn, err := gonet.DialContextTCP(ctx, g.stack, server, ipv4.ProtocolNumber)
		if err != nil {
			return 0, err
		}
		_ = conn.SetDeadline(time.Now().Add(2 * time.Minute))
		_, err = p.perGigabyte(size, func() error { return flow.Client(conn, way, size) })()
		return (cpuSeconds(pid) - before) * 1e9 / size, err
	}
}

func (b *bench) netdNatively() error {
	const standIn, nicDescriptor = "203.0.113.7", 200
	gvproxy, err := b.startGvproxy("native")
	if err != nil {
		return err
	}
	defer killAndWait(gvproxy)
	stream, err := net.Dial("unix", b.path("native"))
	if err != nil {
		return err
	}
	p, err := newTransferServer()
	if err != nil {
		return err
	}
	if err := b.quoll("allow", "kept", fmt.Sprint(standIn, ":", p.port))(); err != nil {
		return err
	}
	pids := b.processes("kept")
	hypervisor, err := unix.PidfdOpen(pids["hypervisor"], 0)
	if err != nil {
		return err
	}
	fd, err := unix.PidfdGetfd(hypervisor, nicDescriptor, 0)
	if err != nil {
		return err
	}
	if err := unix.PidfdSendSignal(hypervisor, unix.SIGSTOP, nil, 0); err != nil {
		return err
	}
	defer func() { _ = unix.PidfdSendSignal(hypervisor, unix.SIGCONT, nil, 0) }() // If not, the next group fails.
	socket := link.Socket(fd, "nic")
	defer socket.Close()
	nic, frames := nicwire.New(socket), bufio.NewReaderSize(stream, 1<<20)
	ours := newNativeGuest(guestnet.GuestAddress, guestnet.GatewayAddress, guestnet.SendMTU,
		func(frame []byte) { _, _ = nic.Write(frame) }, nic.Read)
	theirs := newNativeGuest(gvproxyGuest, "", guestnet.MTU,
		func(frame []byte) {
			_, _ = stream.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		},
		func(frame []byte) (int, error) {
			if _, err := io.ReadFull(frames, frame[:4]); err != nil {
				return 0, err
			}
			return io.ReadFull(frames, frame[:binary.BigEndian.Uint32(frame)])
		})
	for _, way := range []string{flow.Up, flow.Down} {
		err := b.compare(comparison{
			work: "netd's CPU, " + way, unit: "s/GB", target: 0.7, ours: ours.cpu(pids["netd"], p, standIn, way),
			peers: []side{{"gvproxy", theirs.cpu(gvproxy.Process.Pid, p, gvproxyHost, way)}},
		})
		if err != nil {
			return err
		}
		b.rows[len(b.rows)-1].note = "native"
	}
	return nil
}
