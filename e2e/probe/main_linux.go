// Command probe is the client and server that tests run in a guest. What it sends is judged on the host.
package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/cpu"

	"quoll/e2e/internal/flow"
	"quoll/internal/guestnet"
	"quoll/internal/testbed/frames"
)

// timeout bounds every wait.
const timeout = 2 * time.Minute

var commands = map[string]func(args []string) error{
	"get":         get,
	"udp":         sendDatagram,
	"serve":       serve,
	"queries":     floodQueries,
	"connections": floodConnections,
	"forge":       forge,
	"posix":       posix,
	"watch":       watch,
	"lock":        lock,
	"unlinked":    useUnlinked,
	"churn":       churn,
	"model":       model,
	"xattr":       xattr,
	"vsock":       dialVsock,
	"pump":        pump,
	"cpu":         cpuHas,
	"calls":       calls,
	"ledger":      addToLedger,
	"requests":    countRequests,
	"nullfs":      serveNothing,
	"users":       modelUsers,
}

func main() {
	log.SetFlags(0)
	if _, err := frames.GuestNIC(); err != nil || len(os.Args) < 3 || commands[os.Args[1]] == nil {
		log.Fatal("the probe runs only in a guest, as the tests start it")
	}
	if err := commands[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

// cpu cx16 fails unless the CPU itself reports that feature, whatever the kernel says.
func cpuHas(args []string) error {
	if args[0] != "cx16" || !cpu.X86.HasCX16 {
		return fmt.Errorf("the CPU does not report %s", args[0])
	}
	return nil
}

// get URL [COUNT] prints what Go's default client fetches, with $KEY as its bearer.
func get(args []string) (err error) {
	count := 1
	if len(args) > 1 {
		count, err = strconv.Atoi(args[1])
	}
	for ; count > 0 && err == nil; count-- {
		err = getOnce(args[0])
	}
	return err
}

func getOnce(url string) error {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(os.Stdout, response.Body); response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return err
}

// pump HOST:PORT up|down BYTES is the benchmark's client.
func pump(args []string) error {
	size, _ := strconv.ParseInt(args[2], 10, 64)
	conn, err := net.Dial("tcp4", args[0])
	if err != nil {
		return err
	}
	return flow.Client(conn, args[1], size)
}

// udp HOST:PORT TEXT prints the answer to one datagram.
func sendDatagram(args []string) error {
	conn, err := net.Dial("udp", args[0])
	if err != nil {
		return err
	}
	if _, err := io.WriteString(conn, args[1]); err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	answer := make([]byte, guestnet.MaxDatagram)
	n, err := conn.Read(answer)
	fmt.Printf("%s", answer[:n])
	return err
}

// serve ADDR:PORT... echoes datagrams, and answers each stream with its hash 2 seconds after its end.
func serve(addresses []string) error {
	for _, address := range addresses {
		streams, tcpErr := net.Listen("tcp", address)
		datagrams, udpErr := net.ListenPacket("udp", address)
		if err := errors.Join(tcpErr, udpErr); err != nil {
			return err
		}
		go func() {
			for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
				go func() {
					defer conn.Close()
					sum := sha256.New()
					_, _ = io.Copy(sum, conn)
					time.Sleep(2 * time.Second)
					fmt.Fprintf(conn, "%x", sum.Sum(nil))
				}()
			}
		}()
		go func() {
			for buffer := make([]byte, guestnet.MaxDatagram); ; {
				if n, from, err := datagrams.ReadFrom(buffer); err == nil {
					_, _ = datagrams.WriteTo(buffer[:n], from)
				}
			}
		}()
	}
	fmt.Println("ready")
	time.Sleep(10 * timeout)
	return nil
}

// queries COUNT DOMAIN asks for that many names at once, and prints how many were answered and refused.
func floodQueries(args []string) error {
	count, _ := strconv.Atoi(args[0])
	conn, err := net.Dial("udp", guestnet.GatewayAddress+":53")
	if err != nil {
		return err
	}
	if err := errors.Join(conn.SetDeadline(time.Now().Add(timeout)), forceReadBuffer(conn, 16<<20)); err != nil {
		return err
	}
	wire := &dns.Conn{Conn: conn}
	for i := range count {
		if err := wire.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprintf("n%d.%s.", i, args[1]), dns.TypeA)); err != nil {
			return err
		}
	}
	codes := map[int]int{}
	for range count {
		reply, err := wire.ReadMsg()
		if err != nil {
			return fmt.Errorf("after %v: %w", codes, err)
		}
		codes[reply.Rcode]++
	}
	fmt.Println(codes[dns.RcodeSuccess], codes[dns.RcodeRefused])
	return nil
}

// connections COUNT ADDR:PORT makes that many, 16 at a time, and half closes each.
func floodConnections(args []string) error {
	count, _ := strconv.Atoi(args[0])
	to, err := net.ResolveTCPAddr("tcp", args[1])
	if err != nil {
		return err
	}
	var group sync.WaitGroup
	for turns := make(chan bool, 16); count > 0; count-- {
		turns <- true
		group.Go(func() {
			defer func() { <-turns }()
			conn, err := net.DialTCP("tcp", nil, to)
			if err != nil {
				log.Fatal(err)
			}
			defer conn.Close()
			// If either fails, so does the read, or it never ends and the test fails.
			_ = conn.SetDeadline(time.Now().Add(timeout))
			_ = conn.CloseWrite()
			if _, err := io.Copy(io.Discard, conn); err != nil {
				log.Fatal(err)
			}
		})
	}
	group.Wait()
	return nil
}
