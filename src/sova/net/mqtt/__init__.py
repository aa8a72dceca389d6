"""MQTT 5 through a broker. Nothing here loads the MQTT library before a connection is made."""

from sova.net.mqtt.broker import Broker, Handler
from sova.net.mqtt.message import MAX_PAYLOAD, Message, is_topic, matches
from sova.net.mqtt.settings import ID, BrokerUrl, Login, MqttSettings

__all__ = [
    "ID",
    "MAX_PAYLOAD",
    "Broker",
    "BrokerUrl",
    "Handler",
    "Login",
    "Message",
    "MqttSettings",
    "is_topic",
    "matches",
]
