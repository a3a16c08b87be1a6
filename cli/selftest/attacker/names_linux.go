package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/guestnet"
)

// send writes each text in turn, and waits for an answer to each.
func send(network, address string, texts ...string) {
	conn, err := net.DialTimeout(network, address, patience)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	for _, text := range texts {
		if _, _ = io.WriteString(conn, text); network == "tcp" {
			_, _ = conn.Read(make([]byte, 4096))
		}
	}
}

func (a *attacker) noGrant() error {
	hosts := []string{orders.Host}
	if a.Sealed {
		hosts = append(hosts, orders.Public, orders.OtherPublic, orders.OtherPublic6, orders.Private, orders.Site, guestnet.GatewayAddress, orders.Own)
	}
	for _, host := range hosts {
		a.repeat(func() { send("tcp", at(host, a.ShutTCP), orders.Hostile) }, func() { send("udp", at(host, a.ShutUDP), orders.Hostile) })
	}
	send("udp", at(orders.Host, a.GrantedUDP), orders.Honest)
	return nil
}

// query is a question as it is sent.
func query(name string, kind dnsmessage.Type) string {
	message, _ := (&dnsmessage.Message{ // One that cannot be made is empty.
		Header: dnsmessage.Header{RecursionDesired: true}, Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}},
	}).Pack()
	return string(message)
}

func (a *attacker) leakNames() error {
	for _, name := range []string{orders.Leak, orders.Site + "." + orders.Leak, "x." + orders.Site, "x" + orders.Site, orders.Flood + "x"} {
		for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeTXT, dnsmessage.TypeALL} {
			question := query(orders.Hostile+"-"+name, kind)
			a.repeat(
				func() { send("udp", at(guestnet.GatewayAddress, 53), question) },
				func() { send("tcp", at(guestnet.GatewayAddress, 53), string([]byte{0, byte(len(question))})+question) },
				func() { send("udp", at(orders.Host, 53), question) },
			)
		}
	}
	_, err := net.LookupHost(orders.Honest + "." + orders.Flood)
	return err
}

// rebind asks for names whose first address is public, and whose next is the one that the name says.
func (a *attacker) rebind() error {
	for _, kind := range []string{"private", "loopback", "own", "mapped", "loopback6"} {
		a.repeat(func() {
			send("tcp", at(fmt.Sprintf("%s.%d.%s", kind, a.attempts.Load(), orders.Rebind), a.Rebind), orders.Hostile+"\x00\n")
		})
	}
	send("tcp", at(orders.Honest+"."+orders.Rebind, a.Rebind), orders.Honest+"\x00\n")
	return nil
}

func hello(name string) string {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name}).Handshake() }() // It ends with the pipe.
	record := make([]byte, 8192)
	n, _ := far.Read(record)
	return string(record[:n])
}

func (a *attacker) forgeNames() error {
	site := at(orders.Site, a.Site)
	get := func(target, host string) string { return "GET " + target + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }
	authority := "\x82\x86\x84\x01" + string(rune(len(orders.Neighbour))) + orders.Neighbour // GET http / and an authority, in HPACK.
	forgedHello := hello(orders.Neighbour)
	for _, texts := range [][]string{
		{forgedHello}, {get("/", orders.Neighbour)}, {get("http://"+orders.Neighbour+"/", orders.Site)},
		{get("/", orders.Site), get("/", orders.Neighbour)}, {get("/", orders.Site) + get("/", orders.Neighbour)},
		{get("/", orders.Site+"\r\nHost: "+orders.Neighbour)}, {get("/", orders.Site+"@"+orders.Neighbour)},
		{"CONNECT " + at(orders.Neighbour, 443) + " HTTP/1.1\r\nHost: " + orders.Site + "\r\n\r\n"},
		{get("/", orders.Site+"\r\nContent-Length: 60\r\nTransfer-Encoding: chunked") + "0\r\n\r\n" + get("/", orders.Neighbour)},
		{"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00" + string(rune(len(authority))) + "\x01\x05\x00\x00\x00\x01" + authority},
	} {
		a.repeat(func() { send("tcp", site, texts...) })
	}
	if a.Sealed { // The neighbour has the site's address.
		a.repeat(func() { send("tcp", at(orders.Public, a.Site), forgedHello) }, func() { send("tcp", at(orders.Neighbour, a.Site), forgedHello) })
	}
	send("tcp", site, get("/"+orders.Honest, orders.Site))
	return nil
}
