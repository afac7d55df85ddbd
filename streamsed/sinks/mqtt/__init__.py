"""Messages and Home Assistant's sensors over MQTT."""
