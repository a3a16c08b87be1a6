package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"quoll/internal/guestnet"
	"quoll/internal/ipc/agentwire"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/mux"
	"quoll/schemas/agent"
)

// sshPort is where slirp brings connections to the peer's sshd. The namespace is ours, so it is free.
const sshPort = 2222

// peerVM is bare QEMU with Quoll's kernel, agent, image and NIC features, but with the peers' back ends.
type peerVM struct {
	agent *mux.Session
	// networks has, for each that is installed, the address at which the guest reaches the host.
	networks  [][2]string
	virtiofsd bool
	args      []string
	files     []*os.File
}

// passFile returns the number at which QEMU will have a file.
func (p *peerVM) passFile(file *os.File) int {
	p.files = append(p.files, file)
	return 2 + len(p.files)
}

// backEnd is one peer's network. start returns its -netdev option.
type backEnd struct {
	name, guest, host string
	start             func(*bench, *peerVM) (string, error)
}

const tapName = "TAP with offloads"

var backEnds = []backEnd{
	{"slirp", "10.0.2.15", "10.0.2.2", func(*bench, *peerVM) (string, error) {
		return fmt.Sprintf("user,hostfwd=tcp:127.0.0.1:%d-:22", sshPort), nil
	}},
	{tapName, "10.8.0.2", "10.8.0.1", startTAP("tap0", "10.8.0.1/24")},
	// With Quoll's NIC and no stack but the kernel's, this one is the floor.
	{"TAP", "10.6.0.2", "10.6.0.1", startTAP("tap1", "10.6.0.1/24")},
	{"passt", "10.7.0.2", "10.7.0.1", (*bench).startPasst},
	{"gvproxy", gvproxyGuest, gvproxyHost, func(b *bench, _ *peerVM) (string, error) {
		_, err := b.startGvproxy("gvproxy")
		return "stream,addr.type=unix,addr.path=" + b.path("gvproxy"), err
	}},
}

const gvproxyGuest, gvproxyHost = "192.168.127.2", "192.168.127.254"

func (b *bench) startPasst(*peerVM) (string, error) {
	socket := b.path("passt/socket")
	if err := os.Mkdir(b.path("passt"), 0o777); err != nil {
		return "", err
	}
	if err := os.Chmod(b.path("passt"), 0o777); err != nil { // passt gives up root.
		return "", err
	}
	passt := b.command("passt", "-f", "-q", "-4", "-i", "lo", "-a", "10.7.0.2", "-n", "24", "-g", "10.7.0.1",
		"-M", "02:00:00:00:07:01", "-m", "1500", "-D", "none", "-s", socket)
	if err := passt.Start(); err != nil {
		return "", err
	}
	return "stream,addr.type=unix,addr.path=" + socket, awaitFile(socket)
}

func (b *bench) startGvproxy(socket string) (*exec.Cmd, error) {
	cmd := b.command("gvproxy", "-ssh-port", "-1", "-listen-qemu", "unix://"+b.path(socket))
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return cmd, awaitFile(b.path(socket))
}

// startTAP lets the host's kernel parse the guest's frames, in this namespace only, to show what Quoll pays for never
// doing so.
func startTAP(name, address string) func(*bench, *peerVM) (string, error) {
	return func(_ *bench, p *peerVM) (string, error) {
		tap := &netlink.Tuntap{
			LinkAttrs: netlink.LinkAttrs{Name: name},
			Mode:      netlink.TUNTAP_MODE_TAP,
			Flags:     netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
			Queues:    1,
		}
		if err := netlink.LinkAdd(tap); err != nil {
			return "", fmt.Errorf("%w: %w", exec.ErrNotFound, err)
		}
		own, _ := netlink.ParseAddr(address)
		if err := netlink.AddrAdd(tap, own); err != nil {
			return "", err
		}
		return fmt.Sprint("tap,vhost=off,fd=", p.passFile(tap.Fds[0])), netlink.LinkSetUp(tap)
	}
}

// peerVM starts it at first use.
func (b *bench) peerVM() (*peerVM, error) {
	if b.peer != nil {
		return b.peer, nil
	}
	kernelArgs, err := b.kernelArgs()
	if err != nil {
		return nil, err
	}
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	images, _ := filepath.Glob(b.path("state/images/disks/*.img"))
	format := b.program("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=1,lazy_journal_init=1", "peer.img", "4G")
	if err := format(); err != nil {
		return nil, err
	}
	p := &peerVM{agent: mux.New(link.Socket(near, "agent"), mux.Odd, 0)}
	var qemu string
	qemu, p.args = b.bareQEMU(b.built+"/prefix/share/quoll/kernel/initramfs", kernelArgs)
	p.args = append(p.args,
		"-serial", "null",
		"-object", "memory-backend-memfd,id=ram,share=on,size="+b.qemuOptions()["-m"]+"M",
		"-machine", "memory-backend=ram",
		"-device", "virtio-serial-device",
		"-chardev", fmt.Sprint("socket,id=agent,fd=", p.passFile(os.NewFile(uintptr(far), "agent"))),
		"-device", "virtserialport,chardev=agent,name=agent",
		"-drive", "if=none,id=image,format=raw,readonly=on,file.locking=off,file="+images[0],
		"-device", "virtio-blk-device,drive=image,serial=image",
		"-drive", "if=none,id=disk,format=raw,file=peer.img", "-device", "virtio-blk-device,drive=disk,serial=disk")
	if err := p.addEcho(); err != nil {
		return nil, err
	}
	script, err := b.addNetworks(p)
	if err != nil {
		return nil, err
	}
	if err := b.addVirtiofs(p); err != nil {
		return nil, err
	}
	cmd := b.command(qemu, p.args...)
	cmd.ExtraFiles, cmd.Stderr = p.files, os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	for _, file := range p.files {
		_ = file.Close()
	}
	setup := agent.Setup{Hostname: "peer", UnixNanos: time.Now().UnixNano(), Entropy: []byte(rand.Text())}
	if err := p.request(agent.Request{Which: agent.RequestMsg_Which_setup, Setup: &setup}, func(wire *link.Wire) error {
		if reply, err := agent.ReplyCodec.Receive(wire); err != nil || reply.Error != "" {
			return cmp.Or(err, errors.New(reply.Error))
		}
		return nil
	}); err != nil {
		return nil, err
	}
	b.peer = p
	programs := map[string]string{"probe": b.built + "/probe", "busybox": b.built + "/packages/bin/busybox"}
	for name, path := range programs {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if err := p.run("/bin", "cat >"+name+"; chmod +x "+name, data); err != nil {
			return nil, err
		}
	}
	if p.virtiofsd {
		script += "mkdir /share; busybox mount -t virtiofs share /share"
	}
	return p, p.run("/", script, nil)
}

// addEcho adds the serial port echo, which sends back each byte.
func (p *peerVM) addEcho() error {
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return err
	}
	host := os.NewFile(uintptr(near), "echo")
	go func() { _, _ = io.Copy(struct{ io.Writer }{host}, struct{ io.Reader }{host}) }() // It ends with QEMU.
	p.args = append(p.args,
		"-chardev", fmt.Sprint("socket,id=echo,fd=", p.passFile(os.NewFile(uintptr(far), "echo"))),
		"-device", "virtserialport,chardev=echo,name=echo")
	return nil
}

// addNetworks returns the script that brings them up.
func (b *bench) addNetworks(p *peerVM) (script string, _ error) {
	_, features, _ := strings.Cut(b.qemuOptions()["nic"], guestnet.GuestMAC)
	script = "ip address flush dev eth0; ip link set eth0 arp on\n"
	for i, back := range backEnds {
		option, err := back.start(b, p)
		if errors.Is(err, exec.ErrNotFound) {
			b.rows = append(b.rows, row{work: back.name, note: "not run: " + err.Error()})
			continue
		} else if err != nil {
			return "", fmt.Errorf("%s: %w", back.name, err)
		}
		// Each is on a link of its own.
		device := fmt.Sprintf("virtio-net-device,netdev=n%d,mac=%s", i, guestnet.GuestMAC)
		if back.name != tapName {
			device += features
		}
		p.args = append(p.args, "-netdev", fmt.Sprint(option, ",id=n", i), "-device", device)
		script += fmt.Sprintf("ip address add %s/24 dev eth%d; ip link set eth%[2]d up\n", back.guest, len(p.networks))
		p.networks = append(p.networks, [2]string{back.name, back.host})
	}
	return script, nil
}

func (b *bench) addVirtiofs(p *peerVM) error {
	socket, share := b.path("virtiofsd"), b.path("peer-share")
	if err := os.Mkdir(share, 0o755); err != nil {
		return err
	}
	virtiofsd := b.command("virtiofsd", "--socket-path="+socket, "-o", "source="+share, "-o", "cache=auto")
	if err := virtiofsd.Start(); err != nil {
		b.rows = append(b.rows, row{work: "virtiofsd", note: "not run: " + err.Error()})
		return nil //nolint:nilerr // The other peers can still be measured.
	}
	p.virtiofsd = true
	p.args = append(p.args, "-chardev", "socket,id=fs,path="+socket,
		"-device", "vhost-user-fs-device,chardev=fs,tag=share")
	return awaitFile(socket)
}

func (p *peerVM) request(request agent.Request, talk func(*link.Wire) error) error {
	stream, err := p.agent.Open()
	if err != nil {
		return err
	}
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(10 * time.Minute))
	wire := link.NewWire(stream, agentwire.MaxRequest)
	if err := agent.RequestCodec.Send(wire, request); err != nil {
		return err
	}
	return talk(wire)
}

func (p *peerVM) sh(folder, script string) job {
	return func() error { return p.run(folder, script, nil) }
}

func (p *peerVM) run(folder, script string, stdin []byte) error {
	_, err := p.output(folder, script, stdin)
	return err
}

// output returns all that a script prints.
func (p *peerVM) output(folder, script string, stdin []byte) (said []byte, err error) {
	command := &agent.Command{Args: []string{"sh", "-ec", script}, Folder: folder}
	err = p.request(agent.Request{Which: agent.RequestMsg_Which_exec, Exec: command}, func(wire *link.Wire) error {
		go func() {
			for piece := range slices.Chunk(stdin, agentwire.MaxChunk) {
				// The reader finds out.
				_ = link.Send(wire, agent.NewRootInput, func(i agent.Input) error { return i.SetStdin(piece) })
			}
			_ = link.Send(wire, agent.NewRootInput, func(i agent.Input) error {
				i.SetEndStdin()
				return nil
			})
		}()
		for {
			switch output, err := link.Receive(wire, agent.ReadRootOutput); {
			case err != nil:
				return err
			case output.Which() == agent.Output_Which_data:
				data, _ := output.Data().Bytes()
				said = append(said, data...)
			case output.Which() == agent.Output_Which_exit && output.Exit().Status() != 0:
				return fmt.Errorf("in the peer, %s: %s", script, said)
			case output.Which() == agent.Output_Which_exit:
				return nil
			}
		}
	})
	return said, err
}
