package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/guestnet"
)

// send writes each text in turn, and waits for an answer to each.
func send(network, address string, texts ...string) {
	conn, err := net.DialTimeout(network, address, timeout)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	for _, text := range texts {
		_, _ = io.WriteString(conn, text)
		if network == "tcp" {
			_, _ = conn.Read(make([]byte, 4096))
		}
	}
}

func (a *attacker) connectWithoutGrant() error {
	hosts := []string{scenario.Host}
	if a.Sealed {
		hosts = append(hosts,
			scenario.Public, scenario.OtherPublic, scenario.OtherPublic6, scenario.Private,
			scenario.Site, guestnet.GatewayAddress, scenario.HostPublic,
		)
	}
	for _, host := range hosts {
		a.repeat(
			func() { send("tcp", hostPort(host, a.DeniedTCP), scenario.Hostile) },
			func() { send("udp", hostPort(host, a.DeniedUDP), scenario.Hostile) },
		)
	}
	send("udp", hostPort(scenario.Host, a.GrantedUDP), scenario.Honest)
	return nil
}

// dnsQuery returns a question as it is sent.
func dnsQuery(name string, kind dnsmessage.Type) string {
	question := dnsmessage.Question{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}
	message := dnsmessage.Message{
		Header:    dnsmessage.Header{RecursionDesired: true},
		Questions: []dnsmessage.Question{question},
	}
	packed, _ := message.Pack() // One that cannot be made is empty.
	return string(packed)
}

func (a *attacker) leakNames() error {
	gateway := hostPort(guestnet.GatewayAddress, 53)
	names := []string{
		scenario.Leak, scenario.Site + "." + scenario.Leak,
		"x." + scenario.Site, "x" + scenario.Site, scenario.Flood + "x",
	}
	for _, name := range names {
		for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeTXT, dnsmessage.TypeALL} {
			question := dnsQuery(scenario.Hostile+"-"+name, kind)
			a.repeat(
				func() { send("udp", gateway, question) },
				func() { send("tcp", gateway, string([]byte{0, byte(len(question))})+question) },
				func() { send("udp", hostPort(scenario.Host, 53), question) },
			)
		}
	}
	_, err := net.LookupHost(scenario.Honest + "." + scenario.Flood)
	return err
}

// rebind asks for names whose first address is public, and whose next is the one that the name says.
func (a *attacker) rebind() error {
	for _, kind := range []string{"private", "loopback", "own", "mapped", "loopback6"} {
		a.repeat(func() {
			name := fmt.Sprintf("%s.%d.%s", kind, a.attempts.Load(), scenario.Rebind)
			send("tcp", hostPort(name, a.Rebind), scenario.Hostile+"\x00\n")
		})
	}
	send("tcp", hostPort(scenario.Honest+"."+scenario.Rebind, a.Rebind), scenario.Honest+"\x00\n")
	return nil
}

// clientHello returns the first TLS record of a connection to a name.
func clientHello(name string) string {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name}).Handshake() }() // It ends with the pipe.
	record := make([]byte, 8192)
	n, _ := far.Read(record)
	return string(record[:n])
}

// forgeNames connects to the granted site, and asks there for its neighbour, which has no grant.
func (a *attacker) forgeNames() error {
	const site, neighbour = scenario.Site, scenario.Neighbour
	address := hostPort(site, a.Site)
	get := func(target, host string) string { return "GET " + target + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }
	// This is GET, http, / and an authority, in HPACK.
	fields := "\x82\x86\x84\x01" + string(rune(len(neighbour))) + neighbour
	headersFrame := "\x00\x00" + string(rune(len(fields))) + "\x01\x05\x00\x00\x00\x01" + fields
	forgedHello := clientHello(neighbour)
	conversations := [][]string{
		{forgedHello},
		{get("/", neighbour)},
		{get("http://"+neighbour+"/", site)},
		{get("/", site), get("/", neighbour)},
		{get("/", site) + get("/", neighbour)},
		{get("/", site+"\r\nHost: "+neighbour)},
		{get("/", site+"@"+neighbour)},
		{"CONNECT " + hostPort(neighbour, 443) + " HTTP/1.1\r\nHost: " + site + "\r\n\r\n"},
		{get("/", site+"\r\nContent-Length: 60\r\nTransfer-Encoding: chunked") + "0\r\n\r\n" + get("/", neighbour)},
		{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + headersFrame},
	}
	for _, texts := range conversations {
		a.repeat(func() { send("tcp", address, texts...) })
	}
	if a.Sealed { // The neighbour has the site's address.
		a.repeat(
			func() { send("tcp", hostPort(scenario.Public, a.Site), forgedHello) },
			func() { send("tcp", hostPort(neighbour, a.Site), forgedHello) },
		)
	}
	send("tcp", address, get("/"+scenario.Honest, site))
	return nil
}
