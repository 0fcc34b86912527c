<manifest xmlns:android="http://schemas.android.com/apk/res/android">
  <application android:label="Rushlight" android:theme="@android:style/Theme.DeviceDefault.NoActionBar">
    <activity android:name=".ChatActivity" android:exported="true" android:configChanges="orientation|screenSize">
      <intent-filter>
        <action android:name="android.intent.action.MAIN"/>
        <category android:name="android.intent.category.LAUNCHER"/>
      </intent-filter>
    </activity>
  </application>
</manifest>
