// Package transport listens for the host, inside a guest.
package transport

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/mdlayher/vsock"
)

// Listen listens on "vsock:PORT", "serial:DEVICE" or "unix:PATH". A path that starts with @ is abstract.
func Listen(address string) (net.Listener, error) {
	kind, where, _ := strings.Cut(address, ":")
	switch kind {
	case "vsock":
		port, err := strconv.ParseUint(where, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("address %q: the port must be a number", address)
		}
		// Any context ID: a restore may give the guest another one.
		const anyContext = 0xffffffff
		listener, err := vsock.ListenContextID(anyContext, uint32(port), nil)
		if err != nil {
			return nil, fmt.Errorf("%w (the kernel needs CONFIG_VIRTIO_VSOCKETS, and the VM a vsock device)", err)
		}
		return hostOnly{listener}, nil
	case "serial":
		return listenSerial(where)
	case "unix":
		return net.Listen("unix", where)
	}
	return nil, fmt.Errorf("unknown address %q: use vsock:PORT, serial:DEVICE or unix:PATH", address)
}

// hostOnly turns away other processes of the guest, which vsock's loopback would let in.
type hostOnly struct{ net.Listener }

func (l hostOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if peer, ok := conn.RemoteAddr().(*vsock.Addr); ok && peer.ContextID == vsock.Host {
			return conn, nil
		}
		conn.Close()
	}
}
