package confine

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// The most listeners that a Network can have. An unprivileged process cannot enter the namespace to make a socket, so
// all are made before the program starts.
const (
	maxIPv4Listeners = 240
	maxIPv6Listeners = 12
)

// ErrIsolation reports that a program was not started because its Network could not be set up.
var ErrIsolation = errors.New("cannot give the command a network of its own")

// Network is a program's network namespace, as seen from outside. It has only a loopback device, on which every address
// is local. So the program reaches its own servers and this process's listeners, and nothing else.
type Network struct {
	// DNS receives what the program sends to UDP port 53 of any IPv4 address. A reply that repeats the query's control
	// message comes from the address that was asked.
	DNS *net.UDPConn

	mu sync.Mutex
	// spare holds unbound TCP sockets, by address family.
	spare map[int][]*os.File
}

// Listen accepts the program's TCP connections to address.
func (n *Network) Listen(address netip.AddrPort) (net.Listener, error) {
	family, local := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())})
	if address.Addr().Is4() {
		family, local = unix.AF_INET, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.spare[family]) == 0 {
		return nil, fmt.Errorf("at most %d IPv4 and %d IPv6 addresses and ports can be opened", maxIPv4Listeners, maxIPv6Listeners)
	}
	socket := n.spare[family][0]
	if err := unix.Bind(int(socket.Fd()), local); err != nil {
		return nil, err
	}
	n.spare[family] = n.spare[family][1:]
	defer socket.Close()
	if err := unix.Listen(int(socket.Fd()), unix.SOMAXCONN); err != nil {
		return nil, err
	}
	return net.FileListener(socket)
}

// Close closes DNS, and refuses further listeners. It leaves open those that Listen has returned.
func (n *Network) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, sockets := range n.spare {
		for _, socket := range sockets {
			_ = socket.Close() // It was never used.
		}
	}
	n.spare = nil
	return n.DNS.Close()
}
