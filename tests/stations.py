"""An HTTP server and an RTSP publisher that stream a file round and round at its own pace."""

import base64
import io
import itertools
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import soundfile

BLOCK_S = 0.04


def paced(path):
    audio, rate = soundfile.read(path, dtype="int16", always_2d=True)
    length, began = round(BLOCK_S * rate), time.monotonic()
    for number, start in enumerate(itertools.cycle(range(0, len(audio) - length + 1, length)), 1):
        time.sleep(max(0, began + number * BLOCK_S - time.monotonic()))
        yield audio[start : start + length]


def http(path, port, password):
    info, empty = soundfile.info(path), io.BytesIO()
    soundfile.SoundFile(empty, "w", info.samplerate, info.channels, "PCM_16", format="WAV").close()
    expected = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_allowed = self.headers["Authorization"] == expected
            self.send_response(200 if is_allowed else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="radio"')
            self.end_headers()
            if is_allowed:
                self.wfile.write(empty.getvalue())
                for block in paced(path):
                    self.wfile.write(block.tobytes())

    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()


def rtsp(path, url, codec):
    import av

    info = soundfile.info(path)
    layout = ["mono", "stereo"][info.channels - 1]
    with av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as container:
        if codec == "mpeg4":
            stream = container.add_stream(codec, round(1 / BLOCK_S), width=64, height=64)
        else:
            stream = container.add_stream(codec, info.samplerate, layout=layout)
        for number, block in enumerate(paced(path)):
            if codec == "mpeg4":
                frame = av.VideoFrame(64, 64, "yuv420p")
            else:
                frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), "s16", layout)
                frame.sample_rate, frame.pts = info.samplerate, number * len(block)
            container.mux(stream.encode(frame))


if __name__ == "__main__":
    {"http": http, "rtsp": rtsp}[sys.argv[1]](*sys.argv[2:])
