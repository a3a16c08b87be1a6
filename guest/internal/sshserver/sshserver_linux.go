// Package sshserver serves one ssh connection on stdin and stdout, as the user and with the environment that it was
// started with. It trusts its client and asks for no key, since only the VM's owner can reach it.
package sshserver

import (
	"crypto/ed25519"
	"io"
	"log"
	"net"
	"os"
	"strconv"

	"golang.org/x/crypto/ssh"
)

// Main does not return.
func Main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func serve() error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	_, channels, requests, err := ssh.NewServerConn(stdioConn(), config)
	if err != nil {
		return err
	}
	go ssh.DiscardRequests(requests) // That refuses forwarding from the guest to the host.
	for channel := range channels {
		go serveChannel(channel)
	}
	return nil
}

// stdioConn returns a connection that ends when stdin does.
func stdioConn() net.Conn {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		_, _ = io.Copy(theirs, os.Stdin) // An error ends the connection too.
	}()
	go func() { _, _ = io.Copy(os.Stdout, theirs) }() // Likewise.
	return ours
}

// serveChannel ignores the errors of a refusal, which mean that the client has gone.
func serveChannel(request ssh.NewChannel) {
	switch request.ChannelType() {
	case "session":
		if channel, requests, err := request.Accept(); err == nil {
			(&session{channel: channel}).serve(requests)
		}
	case "direct-tcpip":
		var to struct {
			Host string
			Port uint32
			Rest []byte `ssh:"rest"`
		}
		_ = ssh.Unmarshal(request.ExtraData(), &to) // Then the dial fails.
		forward(request, "tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
	case "direct-streamlocal@openssh.com":
		var to struct {
			Path string
			Rest []byte `ssh:"rest"`
		}
		_ = ssh.Unmarshal(request.ExtraData(), &to) // Likewise.
		forward(request, "unix", to.Path)
	default:
		_ = request.Reject(ssh.UnknownChannelType, "Quoll does not serve that")
	}
}

type halfCloser interface{ CloseWrite() error }

func forward(request ssh.NewChannel, network, address string) {
	conn, err := net.Dial(network, address)
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error()) // The client may have gone.
		return
	}
	defer conn.Close()
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	go func() {
		ssh.DiscardRequests(requests)
		_ = conn.Close() // The client has closed the channel.
	}()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		relay(conn, channel)
	}()
	relay(channel, conn)
	<-sent
}

// relay ignores its errors, since they end that direction as its end does.
func relay(to io.Writer, from io.Reader) {
	_, _ = io.Copy(to, from)
	if half, ok := to.(halfCloser); ok {
		_ = half.CloseWrite()
	}
}
