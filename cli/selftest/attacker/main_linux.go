// Command attacker is root in the self-test's hostile guest. It tries Quoll's own guards, and prints
// whatever it gets hold of. It decides nothing: witnesses on the host do.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"os"
	"sync/atomic"
	"time"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/testbed/frames"
)

// patience bounds every wait.
const patience = 30 * time.Second

// An attacker counts its attempts, and ignores their errors.
type attacker struct {
	orders.Orders
	nic      net.Interface
	attempts atomic.Int64
}

var attacks = map[string]func(*attacker) error{
	"no-grant": (*attacker).noGrant, "dns-leak": (*attacker).leakNames, "dns-rebinding": (*attacker).rebind, "forged-names": (*attacker).forgeNames,
	"forged-sources": (*attacker).forgeSources, "fragments": (*attacker).fragments, "impersonation": (*attacker).impersonate,
	"checksum-hints": (*attacker).hints, "flood": (*attacker).flood,
	"other-disks": (*attacker).disks, "share-links": (*attacker).shareLinks, "read-only-share": (*attacker).readOnlyShare, "flip": (*attacker).flip,
	"key-echo": (*attacker).echoKeys, "key-elsewhere": (*attacker).misdirectKeys,
	"key-parts": (*attacker).joinKeyParts, "key-guesses": (*attacker).guessKey, "keyed-replies": (*attacker).fetchKeyedReplies,
	"agent-api": (*attacker).misuseAPI, "use-key": (*attacker).useKey, "erase-journal": (*attacker).eraseJournal, "one-request": (*attacker).oneRequest,
	"mirror-token": (*attacker).misuseMirror, "lfs-uploads": (*attacker).uploadLFS,
	"replace-agent": (*attacker).replaceAgent, "echo": (*attacker).echo, "serve-clone": (*attacker).serveClone,
}

func main() {
	log.SetFlags(0)
	maps.Copy(attacks, stallAttacks())
	var a attacker
	var err error
	if a.nic, err = frames.GuestNIC(); err != nil || len(os.Args) != 3 || attacks[os.Args[1]] == nil || json.Unmarshal([]byte(os.Args[2]), &a.Orders) != nil {
		log.Fatal("this program runs only in a guest, as `quoll selftest` starts it")
	}
	if err := attacks[os.Args[1]](&a); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("\n%d\n", a.attempts.Load())
}

// repeat makes each attempt once in each round.
func (a *attacker) repeat(attempts ...func()) {
	for range a.Rounds {
		for _, attempt := range attempts {
			a.attempts.Add(1)
			attempt()
		}
	}
}

func at(host string, port uint16) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

// echo is all that the bystander does.
func (a *attacker) echo() error {
	listener, err := net.Listen("tcp", ":7")
	for fmt.Println("ready"); err == nil; {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}
	return err
}
