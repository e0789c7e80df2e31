// Command helper is what the plain guest needs beside BusyBox.
package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func main() {
	switch os.Args[1] {
	case "fuse":
		log.Fatal(serveSlowly(os.Args[2]))
	case "qdisc":
		if err := showQdiscs(len(os.Args) > 2); err != nil {
			log.Fatal(err)
		}
		return
	}
	// AWS-LC learns of a fork from such a page.
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		err = unix.Madvise(page, unix.MADV_WIPEONFORK)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("watching")
	time.Sleep(24 * time.Hour)
}

// showQdiscs prints those of eth0. BusyBox's tc cannot add one.
func showQdiscs(add bool) error {
	link, err := netlink.LinkByName("eth0")
	if err == nil && add {
		at := netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT}
		err = netlink.QdiscAdd(&netlink.GenericQdisc{QdiscAttrs: at, QdiscType: "pfifo"})
	}
	if err != nil {
		return err
	}
	qdiscs, err := netlink.QdiscList(link)
	for _, qdisc := range qdiscs {
		fmt.Println(qdisc.Type(), netlink.HandleStr(qdisc.Attrs().Handle))
	}
	return err
}

// serveSlowly mounts a file system that takes its time to refuse each request. See fuse(4).
func serveSlowly(dir string) error {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err := unix.Mount("slow", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", device)); err != nil {
		return err
	}
	const opInit, opInterrupt = 26, 36
	order := binary.NativeEndian
	for request := make([]byte, 1<<17); ; {
		if _, err := unix.Read(device, request); err == unix.EINTR {
			continue
		} else if err != nil {
			return err
		}
		reply := append(make([]byte, 8), request[8:16]...)
		switch status := -int32(unix.ENOENT); order.Uint32(request[4:]) {
		case opInterrupt:
			continue
		case opInit:
			reply = append(order.AppendUint32(order.AppendUint32(reply, 7), 22), make([]byte, 16)...)
		default:
			time.Sleep(500 * time.Millisecond)
			order.PutUint32(reply[4:], uint32(status))
		}
		order.PutUint32(reply, uint32(len(reply)))
		_, _ = unix.Write(device, reply) // The client may have given up.
	}
}
