package plugin

import (
	"encoding/json"
	"unsafe"
)

var registered Plugin

func register(p Plugin) {
	registered = p
	// encoding/json studies a type when it first meets it. A host starts
	// instances ahead of need, so doing that now takes it off the request's path.
	mustMarshal(&answer{})
	_ = json.Unmarshal([]byte("{}"), &File{})
}

//go:wasmimport sluice_v1 read
func hostRead(item uint32, buffer unsafe.Pointer, capacity uint32) uint32

//go:wasmimport sluice_v1 reply
func hostReply(data unsafe.Pointer, length uint32)

//go:wasmimport sluice_v1 log
func writeLog(line string)

//go:wasmexport sluice_describe
func exportDescribe() { reply(registered.describe()) }

//go:wasmexport sluice_analyze
func exportAnalyze() { reply(registered.analyze(read)) }

func read(item uint32) []byte {
	data := make([]byte, hostRead(item, nil, 0))
	hostRead(item, unsafe.Pointer(unsafe.SliceData(data)), uint32(len(data)))
	return data
}

func reply(data []byte) { hostReply(unsafe.Pointer(unsafe.SliceData(data)), uint32(len(data))) }
